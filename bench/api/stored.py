"""The commands on the store's runs: captioning with one, and listing, removing and sharing them."""

import os
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.api.outcomes import Outcome, with_notes
from bench.errors import UserError
from bench.experiment.table import StudyResult
from bench.pipeline.outputs import albums_of
from bench.progress import note, say, size
from bench.reporting.layout import columns
from bench.reporting.pages import SWEEP_RESULT, render_photos, render_sweep, sweep_folder
from bench.reporting.terminal import import_text, run_cause, run_warning, runs_text
from bench.reporting.wording import in_words
from bench.runs.sharing import add_own_files, run_in, tables_in, write_export
from bench.runs.usage import users_of_runs
from bench.store.archives import opened_archive, take_in
from bench.store.listing import RunState, list_runs
from bench.store.records import RunRecord, find_run, matching_id
from bench.store.removal import remove_runs
from bench.store.store import Store
from bench.store.workspace import Location, Workspace
from bench.workspace.models import Models

if TYPE_CHECKING:
    from torch import nn

    from bench.experiment.execute.captions import TrainedRun


class LoadedRun:
    """A trained run, from `load_run`. Its networks load when they are first used."""

    def __init__(self, record: RunRecord, root: Path, store: Store) -> None:
        self.id = record.id
        self.model = record.model
        self._where = (record, root, store)

    def caption(self, images: Location | Sequence[Location]) -> list[str]:
        """Return a caption for each image file."""
        return self._trained.caption_photos(_paths(images))

    @property
    def module(self) -> "nn.Module":
        """The network with its weights, in evaluation mode."""
        return self._trained.model

    @property
    def words(self) -> list[str]:
        """Its vocabulary, by the words' numbers."""
        return list(self._trained.vocabulary.words)

    @cached_property
    def _trained(self) -> "TrainedRun":
        from bench.experiment.execute.captions import TrainedRun

        record, root, store = self._where
        return TrainedRun(record, Models(root), store)


def load_run(
    source: Location, *, run: str | None = None, code: bool = False, workspace: Location = "."
) -> LoadedRun:
    """Return a run by its id, by a start of its id that no other has, or from an archive.

    An archive needs no workspace. `run` picks one of several in it, and `code` allows running the
    model's code that it carries.
    """
    if not _is_archive(source):
        if run is not None or code:
            raise UserError(f"--run and --code are for an archive, and {source} is no file.")
        opened = Workspace.open(root=Path(workspace))
        return LoadedRun(find_run(opened.store, os.fspath(source)), opened.root, opened.store)

    with ExitStack() as stack:
        archive = stack.enter_context(opened_archive(Path(source)))
        loaded = LoadedRun(*run_in(archive, run, code), archive.store)
        weakref.finalize(loaded, stack.pop_all().close)  # its files last as long as it does
    return loaded


def caption(
    source: Location,
    images: Location | Sequence[Location],
    *,
    attention: bool = False,
    patch: tuple[float, float] | None = None,
    run: str | None = None,
    code: bool = False,
    workspace: Location = ".",
) -> Outcome:
    """Caption new photos with a run. With `attention`, also write a page of its maps."""
    if patch and not (attention and all(0 <= fraction <= 1 for fraction in patch)):
        raise UserError("--patch goes with --attention, and takes two numbers from 0 to 1.")
    files = _paths(images)
    with in_words():
        opened = Workspace.open(root=Path(workspace)) if attention else None  # for the page
        loaded = load_run(source, run=run, code=code, workspace=workspace)
        if opened:
            from bench.experiment.execute.figures import Inspection

            figures = list(Inspection(loaded._trained, patch).of_photos(files))
            texts = [each.caption for each in figures]
            page = render_photos(opened, loaded._where[0], figures)
            say(f"Page: {page.relative_to(opened.root)}")
        else:
            texts = loaded.caption(files)
        rows = [
            {"image": str(file), "caption": text} for file, text in zip(files, texts, strict=True)
        ]
        return Outcome(text=columns(rows), json=list(map(with_notes, rows)))


def runs(
    ids: Sequence[str] = (),
    *,
    unused: bool = False,
    remove: bool = False,
    profile: str | None = None,
    workspace: Location = ".",
) -> Outcome:
    """List the runs, failed and unfinished ones too, or remove some."""
    if remove and not (ids or unused):
        raise UserError("Say which runs to remove: their ids, or --unused.")
    with in_words():
        opened = Workspace.open(profile, Path(workspace))
        found = list_runs(opened, profile)
        if ids:
            prefixes = [ids] if isinstance(ids, str) else ids
            chosen = {matching_id([each.id for each in found], prefix) for prefix in prefixes}
            found = [each for each in found if each.id in chosen]
        if unused:
            users = users_of_runs(opened)
            found = [each for each in found if each.id not in users and each.status != "running"]
        if remove:
            removed = remove_runs(opened, [each.id for each in found], users_of_runs, bool(ids))
            # What is said of a damaged run tells the user to remove it, which is now done.
            found = [replace(each, damage=None) for each in found if each.id in removed.runs]
            note(f"Removed {len(found):,} runs, of {size(removed.size)}.")
        return Outcome(text=runs_text(found), json=[with_notes(_described(each)) for each in found])


def _described(state: RunState) -> dict[str, Any]:
    settings = state.record.settings.model_dump(mode="json") if state.record else {}
    return {
        "run": state.id,
        "model": state.model,
        "profile": state.profile,
        "stage": settings.get("stage", ""),
        "created": state.created,
        "status": state.status,
        "cause": run_cause(state),
        "outdated": state.is_outdated,
        "settings": settings,
        "scores": state.scores,
        "warning": run_warning(state),
    }


def export(
    sources: Location | Sequence[Location],
    *,
    out: Location = "runs.zip",
    weights: bool = True,
    profile: str | None = None,
    workspace: Location = ".",
) -> Outcome:
    """Pack runs, sweeps, or studies of `dvc repro` into one archive."""
    from bench.pipeline.outputs import current_tables

    if Path(out).exists():
        raise UserError(f"{out} exists. Name another file, or delete it.")
    with in_words():
        opened = Workspace.open(profile, Path(workspace))
        records = []
        tables = []
        for source in _paths(sources):
            folder = source.parent if source.is_file() else source
            if (folder / SWEEP_RESULT).is_file():
                tables.append(StudyResult.load(folder / SWEEP_RESULT))
            elif str(source) in opened.studies:
                found = current_tables([str(source)], opened)
                if not found:
                    raise UserError(f"The study {source} has no results. Run `dvc repro` first.")
                tables += found
            else:
                records.append(find_run(opened.store, str(source)))
        count = write_export(Path(out), records, tables, opened, weights)
        return Outcome(text=f"Wrote {count:,} runs to {out}, of {size(Path(out).stat().st_size)}.")


def import_(file: Location, *, code: bool = False, workspace: Location = ".") -> Outcome:
    """Take an export or a snapshot into the store. With `code`, its models' files are unpacked."""
    with in_words():
        opened = Workspace.open(root=Path(workspace))
        within = opened.store.scratch("imports")
        within.mkdir(parents=True, exist_ok=True)
        with opened_archive(Path(file), within) as archive:
            tables = tables_in(archive)
            taken = take_in(archive, opened)
            files = add_own_files(archive, opened, code)

        pages = []
        for table in tables:
            is_new = not sweep_folder(table.name, opened).exists()
            if is_new and table.is_sweep:
                pages.append(render_sweep(table, albums_of(opened)).relative_to(opened.root))
        return Outcome(text=import_text([run.id for run in taken], *files, pages))


def _paths(given: Location | Sequence[Location]) -> list[Path]:
    return [Path(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]


def _is_archive(source: Location) -> bool:
    """Tell a file from a run's id, which has only letters and digits."""
    return not isinstance(source, str) or not source.isalnum()
