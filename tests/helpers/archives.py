"""Reading an archive of studies, which is unpacked once for all the tests of a process."""

import atexit
from contextlib import ExitStack

from bench.experiment.measure.analysis import up_to_date
from bench.experiment.table import StudyResult
from bench.metrics.registry import metrics_of
from bench.store.archives import opened_archive
from bench.store.records import document_path
from bench.store.store import Store

_until_exit = ExitStack()
atexit.register(_until_exit.close)


def unpacked(archive):
    return _until_exit.enter_context(opened_archive(archive)).store.root


def studies_in(data):
    results = map(StudyResult.load, sorted(data.glob("studies/*.json")))
    return {result.name: result for result in results}


def up_to_date_studies(data):
    """If the analysis has a new revision, the tests go by it before an archive is kept again."""
    known = metrics_of(None)
    return {name: up_to_date(each, Store(data), known) for name, each in studies_in(data).items()}


def document_in(data, document, kind, key):
    return document.load(document_path(Store(data), kind, key))
