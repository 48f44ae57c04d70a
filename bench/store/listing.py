"""The store's runs, with those whose files cannot be read."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bench.config.overrides import flatten, short_name, shown
from bench.errors import DamagedError, NewerVersionError
from bench.store.chain import built_in_key, code_key
from bench.store.files import read_json
from bench.store.records import (
    Checkpoint,
    Outline,
    Predictions,
    RunRecord,
    RunSpec,
    Scores,
    attempt_paths,
    document_path,
    entries_of,
    is_stored,
    load_attempt,
    run_paths,
    scst_setback,
    untrained_phases,
    weights_path,
)
from bench.store.store import Entry, Store
from bench.store.tensors import WEIGHTS_FORMAT, open_tensors
from bench.store.workspace import Workspace
from bench.workspace.models import ModelEntry, Models


@dataclass(frozen=True)
class Unreadable:
    """A run whose own record does not load."""

    id: str
    outline: Outline
    error: DamagedError


def read_records(store: Store) -> tuple[list[RunRecord], list[Unreadable]]:
    """Return every run that the store knows of, and those whose records do not load.

    Finished runs come first, and older ones before newer ones.
    """
    places: list[tuple[dict[str, Path], Callable[[Path], RunRecord]]] = [
        (run_paths(store), RunRecord.load),
        (attempt_paths(store), load_attempt),
    ]
    records = []
    unreadable = []
    for paths, load in places:
        for key, path in sorted(paths.items()):
            try:
                records.append(load(path))
            except DamagedError as error:
                unreadable.append(Unreadable(key, _outline(path), error))
    records.sort(key=lambda run: (run.status != "finished", run.created, run.id))
    return records, unreadable


def _outline(path: Path) -> Outline:
    try:
        content = read_json(path)
        return Outline.model_validate(content.get("run", content))
    except (DamagedError, ValidationError, AttributeError):
        return Outline()


def damaged_entries(store: Store, run: RunSpec) -> dict[Entry, DamagedError]:
    """Return the fault of each finished entry of a run that cannot be read."""
    faults = {}
    for kind, key in entries_of(run):
        path = document_path(store, kind, key)
        if not path.exists():
            continue
        try:
            if kind == "checkpoints":
                Checkpoint.load(path)
                open_tensors(weights_path(store, key), WEIGHTS_FORMAT, "numpy")
            elif kind == "predictions":
                Predictions.load(path)
            else:
                Scores.load(path)
        except DamagedError as error:
            faults[kind, key] = error
    return faults


def damage_note(run: str, error: DamagedError) -> str:
    """Say what is wrong with a run, and what to do about it."""
    remove = f"`bench runs --remove {run}`"
    if isinstance(error, NewerVersionError):
        return f"{error} To discard the run instead: {remove}."
    return (
        f"{error.path} is damaged: {error.reason}. Restore it, or clear it away with {remove}. "
        "The command that made the run then repeats only what was lost."
    )


DAMAGED = "damaged"


def list_runs(workspace: Workspace, profile: str | None) -> list[dict[str, Any]]:
    """Describe each run. `summary` has the settings in which it differs from most of its kind."""
    store = workspace.store
    records, unreadable = read_records(store)
    runs = [run for run in records if profile in (None, run.profile)]
    outdated = outdated_runs(workspace, runs)
    models = Models(workspace.root).entries

    listed = []
    for run, unusual in zip(runs, unusual_settings(runs), strict=True):
        try:
            scores = stored_scores(store, run)
            status, cause = _state(store, run)
            warning = _setback(store, run)
        except DamagedError as error:
            scores = {}
            warning = ""
            status, cause = DAMAGED, damage_note(run.id, error)
        if run.model not in models:
            warning = f"This workspace lacks its model, models/{run.model}.yaml. {warning}".strip()
        listed.append(
            {
                "run": run.id,
                "model": run.model,
                "profile": run.profile,
                "stage": run.settings.stage,
                "created": run.created,
                "status": status,
                "cause": cause,
                "outdated": run.id in outdated,
                "settings": run.settings.model_dump(mode="json"),
                "scores": scores,
                "warning": warning or None,
                "summary": " ".join(unusual),
            }
        )
    for run_without_record in unreadable:
        if profile is None or run_without_record.outline.profile in ("", profile):
            listed.append(_described(run_without_record))
    return listed


def outdated_runs(workspace: Workspace, runs: Sequence[RunRecord]) -> set[str]:
    """Return the ids of those runs that today's code would compute differently.

    Of a run whose model the workspace lacks, only our own code can be compared.
    """
    entries = Models(workspace.root).entries
    used = entries.keys() & {run.model for run in runs}
    todays = {name: _code_and_settings(workspace.store, entries[name]) for name in used}
    return {run.id for run in runs if run.is_outdated(*todays.get(run.model, (run.code, [])))}


def stored_scores(store: Store, run: RunRecord) -> dict[str, dict[str, float]]:
    """Return a run's scores by split, after checking that all its files can be read.

    Those files can be megabytes, so the store remembers the answer until one of them changes.
    """

    def read() -> dict[str, dict[str, float]]:
        for error in damaged_entries(store, run).values():
            raise error
        scores = {}
        for split, key in run.scores.items():
            if is_stored(store, "scores", key):
                scores[str(split)] = Scores.load(document_path(store, "scores", key)).scores
        return scores

    finished = [entry for entry in entries_of(run) if is_stored(store, *entry)]
    files = [file for entry in finished for file in sorted(store.folder(*entry).iterdir())]
    totals: dict[str, dict[str, float]] = store.remembered("totals", files, read)
    return totals


def _code_and_settings(store: Store, entry: ModelEntry) -> tuple[str, list[str]]:
    """Return a model's code key and settings. Parsing each recipe would double a command's time."""
    if not entry.is_built_in or not entry.code_file.is_file():
        return code_key(entry), entry.setting_names
    number, names = store.remembered(
        "revisions", [entry.recipe_file], lambda: (entry.about.revision, entry.setting_names)
    )
    return built_in_key(entry.name, number), names


def _setback(store: Store, run: RunRecord) -> str:
    if run.status != "finished" or len(run.checkpoints) < 2:
        return ""
    files = [document_path(store, "checkpoints", key) for key in run.checkpoints.values()]
    if not all(file.exists() for file in files):
        return ""
    return str(store.remembered("setbacks", files, lambda: scst_setback(store, run)))


def _state(store: Store, run: RunRecord) -> tuple[str, str | None]:
    """Return a run's status, and its cause."""
    lacking = untrained_phases(store, run) if run.status != "finished" else []
    if lacking and store.is_locked("checkpoints", lacking[0]):
        return "running", None
    if run.status == "unfinished":
        return run.status, "It was stopped or killed. Its command resumes it."
    return run.status, run.cause or None


def _described(run: Unreadable) -> dict[str, Any]:
    return {
        "run": run.id,
        "model": run.outline.model,
        "profile": run.outline.profile,
        "stage": "",
        "created": run.outline.created,
        "status": DAMAGED,
        "cause": damage_note(run.id, run.error),
        "outdated": False,
        "settings": {},
        "scores": {},
        "warning": None,
        "summary": "",
    }


def unusual_settings(runs: Sequence[RunRecord]) -> list[list[str]]:
    """Return, for each run, the settings that most runs of its model and profile do not have."""
    settings = [run.settings.model_dump(mode="json") for run in runs]
    texts = [{name: shown(value) for name, value in flatten(each).items()} for each in settings]
    counts: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for run, values in zip(runs, texts, strict=True):
        for name, text in values.items():
            counts[run.model, run.profile, name][text] += not run.settings.authors
    usual = {key: counter.most_common(1)[0][0] for key, counter in counts.items()}

    summaries = []
    for run, values in zip(runs, texts, strict=True):
        if run.settings.authors:
            data = f", on {run.settings.data.path}, beam {run.settings.decode.beam}"
            origin = f"authors' weights from {run.settings.authors.file}"
            summaries.append([origin + data * bool(run.predictions)])
            continue
        unusual = [
            f"{short_name(name)}={text}"
            for name, text in values.items()
            if name != "stage" and text != usual[run.model, run.profile, name]
        ]
        summaries.append(unusual)
    return summaries
