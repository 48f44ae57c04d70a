"""The store's runs, with those whose files cannot be read."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError

from bench.config.overrides import short_name, shown
from bench.config.params import Params
from bench.config.schema import diff, flatten, validated
from bench.errors import DamagedError
from bench.store.chain import built_in_key, code_key
from bench.store.files import WEIGHTS_FORMAT, open_tensors, read_json
from bench.store.manifests import check_manifest
from bench.store.records import (
    Checkpoint,
    Outline,
    Predictions,
    RunRecord,
    Scores,
    Setback,
    Status,
    attempt_paths,
    document_path,
    entries_of,
    is_stored,
    load_attempt,
    phases_to_train,
    run_paths,
    scst_setback,
    untrained_phases,
    weights_path,
)
from bench.store.store import Entry, Store
from bench.store.workspace import Workspace
from bench.workspace.models import ModelEntry, Models


class Unreadable(NamedTuple):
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


def damaged_entries(store: Store, entries: Iterable[Entry]) -> dict[Entry, DamagedError]:
    """Return the fault of each of these entries that is finished, and cannot be read."""
    faults = {}
    for kind, key in entries:
        path = document_path(store, kind, key)
        if not path.exists():
            continue
        try:
            if kind == "checkpoints":
                if Checkpoint.load(path).has_weights:
                    open_tensors(weights_path(store, key), WEIGHTS_FORMAT, "numpy")
            elif kind == "predictions":
                Predictions.load(path)
            elif kind == "scores":
                Scores.load(path)
            elif kind == "runs":
                RunRecord.load(path)
            elif kind == "data":
                check_manifest(store, key)
            else:
                read_json(path)
        except DamagedError as error:
            faults[kind, key] = error
    return faults


@dataclass(frozen=True)
class RunState:
    """A run as it is now."""

    id: str
    model: str
    profile: str
    created: str
    status: Status | Literal["running", "damaged"]
    record: RunRecord | None = None
    damage: DamagedError | None = None
    scores: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """By split."""
    unusual: Mapping[str, Any] = field(default_factory=dict)
    setback: Setback | None = None
    is_outdated: bool = False
    lacks_model: bool = False
    lacks_weights: bool = False


def list_runs(workspace: Workspace, profile: str | None) -> list[RunState]:
    """Return the state of each run, or of each in one profile."""
    store = workspace.store
    records, unreadable = read_records(store)
    runs = [run for run in records if profile in (None, run.profile)]
    outdated = outdated_runs(workspace, runs)
    models = Models(workspace.root).entries

    listed = []
    for run, unusual in zip(runs, unusual_settings(runs), strict=True):
        state = RunState(
            run.id,
            run.model,
            run.profile,
            run.created,
            run.status,
            run,
            unusual=unusual,
            is_outdated=run.id in outdated,
            lacks_model=run.model not in models,
        )
        try:
            state = replace(state, scores=stored_scores(store, run), setback=_setback(store, run))
            lacking = phases_to_train(store, run)
        except DamagedError as error:
            listed.append(replace(state, status="damaged", damage=error))
            continue
        if run.status == "finished":
            state = replace(state, lacks_weights=bool(lacking))
        elif lacking and store.is_locked("checkpoints", lacking[0]):
            state = replace(state, status="running")
        listed.append(state)

    for key, outline, damage in unreadable:
        if profile is None or outline.profile in ("", profile):
            about = (outline.model, outline.profile, outline.created)
            listed.append(RunState(key, *about, "damaged", damage=damage))
    return listed


def outdated_runs(workspace: Workspace, runs: Sequence[RunRecord]) -> set[str]:
    """Return the ids of those runs that today's code would compute differently.

    Of a run whose model the workspace lacks, only our own code can be compared.
    """
    entries = Models(workspace.root).entries
    used = entries.keys() & {run.model for run in runs}
    todays = {name: _code_and_settings(workspace.store, entries[name]) for name in used}
    outdated = set()
    for run in runs:
        code, in_recipe, earlier = todays.get(run.model, (run.code, [], {}))
        has_older_settings = run.took_any(earlier) or _predates_its_profile(run, workspace.params)
        if run.is_outdated(code, in_recipe) or has_older_settings:
            outdated.add(run.id)
    return outdated


def _predates_its_profile(run: RunRecord, params: Params) -> bool:
    """Tell whether a run's profile now sets, to some effect, what its phases had no setting for."""
    if not run.predates or run.profile not in params.profiles:
        return False
    values: dict[str, Any] = {}
    for profile in params.whole(run.profile).lineage.values():
        values |= {short_name(name): value for name, value in flatten(profile.set).items()}
    for name, phase in run.settings.phases_to_run().items():
        newer = [field for field, _ in phase if f"phases.{name}.{field}" in run.predates]
        changes = {
            field: values[f"{name}.{field}"] for field in newer if f"{name}.{field}" in values
        }
        if (
            changes
            and validated(type(phase), dict(phase) | changes, "params.yaml").keyed()
            != phase.keyed()
        ):
            return True
    return False


def stored_scores(store: Store, run: RunRecord) -> dict[str, dict[str, float]]:
    """Return a run's scores by split, after checking that all its files can be read.

    Those files can be megabytes, so the store remembers the answer until one of them changes.
    """

    def read() -> dict[str, dict[str, float]]:
        for error in damaged_entries(store, entries_of(run)).values():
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


def _code_and_settings(store: Store, entry: ModelEntry) -> tuple[str, list[str], dict[str, Any]]:
    """Return a model's code key, its settings' names and their earlier values.

    The store remembers them, because parsing each recipe would double a command's time.
    """
    if not entry.is_built_in or not entry.code_file.is_file():
        return code_key(entry), entry.setting_names, entry.about.earlier
    number, names, earlier = store.remembered(
        "recipes",
        [entry.recipe_file],
        lambda: (entry.about.revision, entry.setting_names, entry.about.earlier),
    )
    return built_in_key(entry.name, number), names, earlier


def _setback(store: Store, run: RunRecord) -> Setback | None:
    """Return a run's setback. The store remembers it, as a checkpoint's record can be large."""
    if run.status != "finished" or len(run.checkpoints) < 2 or untrained_phases(store, run):
        return None

    def read() -> dict[str, Any] | None:
        setback = scst_setback(store, run)
        return setback.model_dump(exclude={"run"}) if setback else None

    files = [document_path(store, "checkpoints", key) for key in run.checkpoints.values()]
    found = store.remembered("setback", files, read)
    return Setback(run=run.id, **found) if found else None


def unusual_settings(runs: Sequence[RunRecord]) -> list[dict[str, Any]]:
    """Return, for each run, the settings that most runs of its model and profile do not have."""
    texts = [{name: shown(value) for name, value in run.settings.flat().items()} for run in runs]
    counts: dict[tuple[str, str], dict[str, Counter[str]]] = defaultdict(
        lambda: defaultdict(Counter)
    )
    for run, own in zip(runs, texts, strict=True):
        for name, text in own.items():
            if name != "stage" and not run.settings.authors:
                counts[run.model, run.profile][name][text] += 1

    usual = {}
    for group, by_name in counts.items():
        usual[group] = {name: counter.most_common(1)[0][0] for name, counter in by_name.items()}
    return [
        {} if run.settings.authors else diff(own, usual[run.model, run.profile])
        for run, own in zip(runs, texts, strict=True)
    ]
