"""The committed Flickr8k study, unpacked once for all the tests of a process."""

import atexit
from contextlib import ExitStack
from pathlib import Path

from bench.experiment.table import StudyResult
from bench.store.archives import opened_archive
from bench.store.records import document_path
from bench.store.store import Store

FOLDER = Path(__file__).parents[2] / "reports/snapshots/flickr8k"

_until_exit = ExitStack()
atexit.register(_until_exit.close)
DATA = _until_exit.enter_context(opened_archive(FOLDER)).store.root


def studies_in(data):
    results = map(StudyResult.load, sorted(data.glob("studies/*.json")))
    return {result.name: result for result in results}


STUDIES = studies_in(DATA)


def load(document, kind, key):
    return document.load(document_path(Store(DATA), kind, key))
