"""What goes into an export and a snapshot, and what `bench import` does with either."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bench.config.folding import fold, values_of
from bench.config.schema import diff
from bench.config.text import read_yaml
from bench.errors import DamagedError, UserError, first_few
from bench.experiment.study import study_layers
from bench.experiment.table import StudyResult, entries_behind
from bench.store.archives import (
    SNAPSHOT_DATA,
    Archive,
    Index,
    checked_runs,
    remove_earlier_data,
    write_archive,
)
from bench.store.files import write_bytes, write_text
from bench.store.privacy import restored, shareable, without_paths
from bench.store.records import (
    RunRecord,
    document_path,
    entries_of,
    has_weights,
    is_stored,
    load_record,
    matching_id,
    untrained_phases,
)
from bench.store.store import Entry, Store
from bench.store.workspace import Workspace, checked_params
from bench.workspace.models import Models
from bench.workspace.scaffold import add_profiles, as_yaml


def write_export(
    out: Path,
    runs: Sequence[RunRecord],
    tables: Sequence[StudyResult],
    workspace: Workspace,
    weights: bool,
) -> int:
    """Pack runs and tables, with all that a colleague needs to go on. Return the number of runs."""
    store = workspace.store
    entries: list[Entry] = [entry for table in tables for entry in entries_behind(table, store)]
    by_id = {run.id: run for run in runs}
    by_id |= {key: load_record(store, key) for kind, key in entries if kind == "runs"}
    if not by_id and not entries:
        raise UserError("That sweep has no finished runs.")
    for run in by_id.values():
        if untrained_phases(store, run) or (weights and not has_weights(store, run.checkpoint)):
            raise UserError(f"Run {run.id} lacks its weights. --no-weights exports it without.")
        entries += [("data", run.data), *entries_of(run), ("runs", run.id)]

    has_manifests = all(
        is_stored(store, "data", run.data) for run in by_id.values() if run.predictions
    )
    files = _table_files(tables, workspace) | _own_files(list(by_id.values()), tables, workspace)
    holds = Index(has_weights=weights, has_manifests=has_manifests)
    write_archive(out, store, entries, files, holds, workspace)
    return len(by_id)


def write_snapshot(tables: Sequence[StudyResult], store: Store, workspace: Workspace) -> None:
    """Keep tables with what they render from. That is no photo, reference, vocabulary or weight."""
    entries = [entry for table in tables for entry in entries_behind(table, store)]
    for row in (row for table in tables for row in table.rows if row.is_decoded):
        needed: list[Entry] = [("runs", run) for run in row.runs]
        needed += [("predictions", key) for key in row.all_captions]
        for entry in [*needed, *row.score_entries]:
            if not is_stored(store, *entry):
                raise DamagedError(document_path(store, *entry), "it is missing")
    holds = Index(has_weights=False, has_manifests=False)
    files = _table_files(tables, workspace)
    write_archive(workspace.snapshot / SNAPSHOT_DATA, store, entries, files, holds, workspace)
    remove_earlier_data(workspace.snapshot)


def tables_in(archive: Archive) -> list[StudyResult]:
    return [StudyResult.load(file) for file in archive.files("studies").values()]


def _table_files(tables: Sequence[StudyResult], workspace: Workspace) -> dict[str, bytes]:
    files = {}
    for place, table in enumerate(tables):
        shared = shareable(table.without_photos(), workspace)
        content = StudyResult.FORMAT.header() | shared.model_dump(mode="json")
        files[f"studies/{place:03}-{table.name}.json"] = json.dumps(content).encode()
    return files


def _own_files(
    runs: Sequence[RunRecord], tables: Sequence[StudyResult], workspace: Workspace
) -> dict[str, bytes]:
    """Return the studies, the profiles and the code behind some runs, as the workspace has them."""
    written: dict[str, Any] = {}
    for study in {table.study for table in tables if table.study}:
        path = (
            workspace.root / study
            if study.lower().endswith((".yaml", ".yml"))
            else workspace.ablations / f"{study}.yaml"
        )
        if path.is_file():
            written[f"ablations/{path.stem}.yaml"] = _whole_study(path)
    used = {run.profile for run in runs} | {table.profile for table in tables}
    profiles = read_yaml(workspace.root / "params.yaml")["profiles"]
    for profile in profiles.keys() & used:
        for name in workspace.params.whole(profile).lineage:
            written[f"profiles/{name}.yaml"] = profiles[name]
    files = {
        name: as_yaml(without_paths(content, workspace)).encode()
        for name, content in sorted(written.items())
    }

    for file in _code_files(runs, workspace):
        files[f"code/{file.relative_to(workspace.root).as_posix()}"] = file.read_bytes()
    return files


def _code_files(runs: Sequence[RunRecord], workspace: Workspace) -> list[Path]:
    """Return the workspace's files of the runs' models, extractors, rewards and losses."""
    models = Models(workspace.root).entries
    files = set()
    for run in (run for run in runs if run.model in models):
        entry = models[run.model]
        files.update(entry.users_files)
        if not entry.architecture.is_built_in:  # it may have inputs of its own, which takes torch
            from bench.features.sources import input_files
            from bench.layers.registry import settings_of_run

            files.update(input_files(settings_of_run(entry, run.settings), workspace.root).code)
    for run in runs:
        for phase in run.settings.phases_to_run().values():
            names = {*phase.losses, *getattr(phase, "reward", ())} - {"CIDEr"}
            if names:
                from bench.experiment.terms import term_files

                files.update(term_files(names, workspace.root))
    return sorted(files)


def _whole_study(path: Path) -> dict[str, Any]:
    return values_of(fold(study_layers(path)))


class OwnFiles(NamedTuple):
    """What has become of an archive's studies, profiles and code, by their names in it."""

    added: list[str]
    differing: list[str]
    """The workspace has others of these names, and keeps them."""
    packed: list[str]
    """Code that the workspace lacks, and that was not asked for."""


def add_own_files(archive: Archive, workspace: Workspace, code: bool) -> OwnFiles:
    """Give a workspace the studies and profiles that it lacks, and with `code` the code too."""
    outcome = OwnFiles([], [], [])
    for name, file in archive.files("ablations").items():
        study = restored(read_yaml(file), workspace)
        own = workspace.ablations / name
        if not own.exists():
            write_text(own, as_yaml(study))
            outcome.added.append(f"ablations/{name}")
        elif _whole_study(own) != study:
            outcome.differing.append(f"ablations/{name}")

    ours = read_yaml(workspace.root / "params.yaml")
    theirs = {
        file.stem: restored(read_yaml(file), workspace)
        for file in archive.files("profiles").values()
    }
    lacking = {name: each for name, each in theirs.items() if name not in ours["profiles"]}
    outcome.differing.extend(f"profiles/{name}.yaml" for name in diff(theirs, ours["profiles"]))
    if lacking:
        checked_params(ours | {"profiles": ours["profiles"] | lacking}, str(archive.path))
        write_text(workspace.root / "params.yaml", add_profiles(workspace.root, lacking))
        outcome.added.extend(f"profiles/{name}.yaml" for name in lacking)

    for name, file in archive.files("code").items():
        own = workspace.root / name
        if own.exists():
            if own.read_bytes() != file.read_bytes():
                outcome.differing.append(f"code/{name}")
        elif code:
            write_bytes(own, file.read_bytes())
            outcome.added.append(f"code/{name}")
        else:
            outcome.packed.append(f"code/{name}")
    return outcome


def run_in(archive: Archive, prefix: str | None, code: bool) -> tuple[RunRecord, Path]:
    """Return one of an archive's runs, and a folder that serves as its workspace."""
    runs = {run.id: run for run in checked_runs(archive)}
    if prefix is None and len(runs) != 1:
        listed = first_few([f"{run.id} ({run.model})" for run in runs.values()]) or "none"
        raise UserError(f"{archive.path} holds {len(runs):,} runs: {listed}. Name one with --run.")
    run = runs[matching_id(runs, prefix)] if prefix is not None else next(iter(runs.values()))

    root = archive.store.root / "code"
    entry = Models(root).entries.get(run.model)
    needed = [file for file in entry.users_files if file.suffix == ".py"] if entry else []
    if needed and not code:
        names = first_few([file.relative_to(root).as_posix() for file in needed])
        raise UserError(
            f"Run {run.id} needs the archive's own code: {names}. If you trust it, --code runs it."
        )
    if code:
        write_text(root / "params.yaml", "")  # plug-ins are looked for only in a workspace
    return run, root
