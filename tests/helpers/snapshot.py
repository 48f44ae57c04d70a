"""The committed Flickr8k study, unpacked once for all the tests of a process."""

import atexit
from contextlib import ExitStack
from pathlib import Path

from bench.experiment.measure.analysis import up_to_date
from bench.experiment.table import StudyResult
from bench.metrics.registry import metrics_of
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


# If the analysis has a new revision, the tests go by it before the snapshot is kept again.
STUDIES = {
    name: up_to_date(each, Store(DATA), metrics_of(None)) for name, each in studies_in(DATA).items()
}


def load(document, kind, key):
    return document.load(document_path(Store(DATA), kind, key))
