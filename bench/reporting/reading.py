"""A stored result as a reader gets it: named plainly, checked against today's code, illustrated."""

from contextlib import suppress

from bench.config.settings import DataSettings
from bench.errors import DamagedError
from bench.experiment.measure.analysis import precisions_in
from bench.experiment.measure.examples import MOST_REFERENCES
from bench.experiment.pictures import Example
from bench.experiment.results import StudyResult
from bench.reporting.album import Album
from bench.store.listing import outdated_runs
from bench.store.records import RunRecord, document_path
from bench.store.store import Store
from bench.store.workspace import Workspace


def runs_of(result: StudyResult, store: Store) -> list[RunRecord]:
    """Return those of a table's runs whose records can be read."""
    records = []
    for run_id in dict.fromkeys(run for row in result.rows for run in row.runs):
        try:
            records.append(RunRecord.load(document_path(store, "runs", run_id)))
        except DamagedError:
            continue  # it is pending, or its own page gives the warning
    return records


def data_settings(result: StudyResult, store: Store, workspace: Workspace) -> DataSettings:
    """Return the settings that name a table's dataset. An older table has only its runs'."""
    if result.data_settings:
        return result.data_settings
    runs = runs_of(result, store)
    if runs:
        return runs[0].settings.data
    return workspace.params.profiles.get(result.profile, workspace.profile).data


def for_readers(result: StudyResult, store: Store, workspace: Workspace) -> StudyResult:
    """Return the result with its rows' aliases, and with those of outdated runs marked."""
    outdated = outdated_runs(workspace, runs_of(result, store))
    rows = []
    renamed = {}
    for row in result.with_aliases().rows:
        update: dict[str, object] = {"is_outdated": not outdated.isdisjoint(row.runs)}
        with suppress(DamagedError):  # the run's own page says what is wrong with it
            update["precisions"] = row.precisions or precisions_in(row, store)
        rows.append(row.model_copy(update=update))
        if row.alias:
            renamed[row.label] = row.alias
        if row.baseline and not row.labelled:
            renamed["base"] = result.distinct_label(row)
    examples = [_relabelled(example, renamed) for example in result.examples]

    result = result.model_copy(update={"rows": rows, "examples": examples})
    return result if workspace.params.photos else result.without_photos()


def with_photos(result: StudyResult, album: Album) -> StudyResult:
    """Return a result that was kept without its photos and references, with those of an album."""
    examples = []
    for example in (each for each in result.examples if each.image in album.images):
        references = album.references(example.image)[:MOST_REFERENCES]
        update = {"photo": album.inline_photo(example.image), "references": references}
        examples.append(example.model_copy(update=update))
    figures = []
    for each in result.figures:
        figures.append(each.model_copy(update={"photo": album.inline_photo(each.image)}))
    return result.model_copy(update={"photos": True, "examples": examples, "figures": figures})


def _relabelled(example: Example, renamed: dict[str, str]) -> Example:
    captions = [(renamed.get(label, label), *rest) for label, *rest in example.captions]
    return example.model_copy(update={"captions": captions})
