"""The commands on a whole workspace: making one, and its models, data, stages and reports."""

import shutil
from pathlib import Path

from bench.api.outcomes import Outcome, inside, with_notes
from bench.config.settings import VocabularySettings
from bench.data.download import CHAIR, CHAIR_WORDS, download_dataset, fetch_archive
from bench.data.prepare import survey
from bench.doubts import settle
from bench.errors import UserError
from bench.experiment.describing import describe_models
from bench.experiment.measure.analysis import run_estimates, up_to_date
from bench.experiment.resources import dataset_reader
from bench.experiment.study import load_study
from bench.experiment.table import StudyResult
from bench.metrics.registry import metrics_of
from bench.pipeline.outputs import albums_of, current_tables
from bench.pipeline.stages import run_stage
from bench.progress import note
from bench.readers.columns import Wanted
from bench.readers.datasets import read_listing
from bench.reporting.album import LocalCopies, NoAlbums
from bench.reporting.claims import claims_as_json, shown_claims
from bench.reporting.pages import (
    render_index,
    render_kept_sweep,
    render_profile,
    render_snapshot,
    sweep_results,
)
from bench.reporting.run_pages import render_all_runs
from bench.reporting.terminal import models_text
from bench.reporting.wording import departure_text, doubt_cause, in_words
from bench.runs.sharing import tables_in, write_snapshot
from bench.store.archives import opened_archive, snapshot_data
from bench.store.listing import read_records
from bench.store.workspace import Location, Workspace
from bench.workspace.models import Models
from bench.workspace.scaffold import create_workspace, renew_pipeline


def models(*, workspace: Location = ".") -> Outcome:
    """Describe each model at its published recipe."""
    root = Path(workspace).absolute()
    with in_words():
        known = Models(root if (root / "params.yaml").is_file() else None)
        described = []
        for each in describe_models(known, root):
            departures = list(map(departure_text, each.departures))
            described.append(each.model_dump() | {"departures": departures})
        return Outcome(text=models_text(described), json=list(map(with_notes, described)))


def init(folder: Location, *, profile: str | None = None, renew: bool = False) -> Outcome:
    """Make a workspace. With `renew`, give an older one today's DVC files instead."""
    if not renew:
        lines = [f"Made a workspace in {folder}. Change to it and run `dvc repro`."]
        if not create_workspace(Path(folder), profile):
            lines.append(
                "DVC is set to work without git. After `git init`, delete .dvc/config.local."
            )
        return Outcome(text="\n".join(lines))

    if profile is not None:
        raise UserError("--renew leaves params.yaml as it is, so it takes no --profile.")
    opened = Workspace.open(root=Path(folder))  # its store takes in all that the old stages made
    kept = renew_pipeline(opened.root)
    for stage in ("data", "baselines"):
        for output in opened.root.glob(f"outputs/*/{stage}/"):
            shutil.rmtree(output)
    lines = ["The workspace has today's DVC files. Run `dvc repro`."]
    if kept:
        names = ", ".join(str(path.relative_to(opened.root)) for path in kept)
        lines.append(f"Carry over any changes of your own from {names}, which you can then delete.")
    return Outcome(text="\n".join(lines))


def data(
    path: Location | None = None,
    *,
    download: str | None = None,
    mirror: str | None = None,
    images: Location | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    split_column: str | None = None,
    caption_separator: str | None = None,
    as_is: bool = False,
    profile: str | None = None,
    workspace: Location = ".",
) -> Outcome:
    """Detect a dataset's format and check it. With `download`, first fetch that one into `path`."""
    vocabulary = VocabularySettings()
    if profile is not None:
        opened = Workspace.open_or_shipped(profile, Path(workspace))
        vocabulary = opened.profile.shared(VocabularySettings, "vocabulary")
    if path is None and download is None:
        raise UserError("Name a dataset's file or folder, or one to download.")
    source = Path(path or Path(workspace, "data", str(download)))

    with in_words():
        if download == CHAIR:
            fetch_archive(CHAIR_WORDS, source, mirror)
            path = str(source / "synonyms.txt")
            return Outcome(
                text=f"CHAIR's word list is {path}.", json=with_notes({"synonyms": path})
            )
        if download:
            download_dataset(download, source, mirror)
        wanted = Wanted(
            "dataset", image_column, caption_column, split_column, separator=caption_separator
        )
        listing = read_listing(source, wanted, Path(workspace))
        for text in listing.notes:
            note(text)
        found = survey(listing, None if images is None else Path(images), vocabulary)
        settle([doubt for doubt in listing.doubts if doubt.stops], as_is)

        problems = [*map(doubt_cause, listing.doubts), *found.problems]
        sizes = ", ".join(f"{count:,} {split}" for split, count in found.images.items())
        lines = [f"{listing.format}: {sizes} images; {found.captions:,} captions."]
        lines += found.words.lines() if found.words else []
        lines += [f"Problem: {text}" for text in problems]
        words = found.words.model_dump(mode="json") if found.words else None
        as_json = found._asdict() | {"problems": problems, "words": words}
        return Outcome(text="\n".join(lines), json=with_notes(as_json))


def stage(name: str, *, profile: str | None = None, workspace: Location = ".") -> Outcome:
    """Run one stage of `dvc.yaml`."""
    with inside(workspace, profile) as resources:
        run_stage(name, resources)
        return Outcome(text="", json=None)


def report(
    *,
    snapshot: bool = False,
    from_snapshot: bool = False,
    profile: str | None = None,
    workspace: Location = ".",
) -> Outcome:
    """Render the pages again from what is stored, or keep or render the profile's snapshot.

    With both options, the snapshot is kept again from its own data, as this version writes them.
    """
    with in_words():
        opened = Workspace.open(profile, Path(workspace))
        if snapshot and not from_snapshot:
            tables = current_tables(opened.studies, opened)
            if not any(row.is_decoded for table in tables for row in table.rows):
                raise UserError(
                    f"Profile {opened.profile_name} has no scores to keep. Run `dvc repro` first."
                )
            write_snapshot(tables, opened.store, opened)
        if snapshot or from_snapshot:
            pages, tables = _render_snapshot(opened, from_snapshot, snapshot and from_snapshot)
        else:
            pages, tables = _render_all(opened)
        claims = [claim for table in tables for claim in shown_claims(table, opened)]
        return Outcome(
            text="\n".join(str(page.relative_to(opened.root)) for page in pages),
            json=list(map(with_notes, claims_as_json(claims))),
        )


def _render_all(workspace: Workspace) -> tuple[list[Path], list[StudyResult]]:
    """Render the profile's tables, every sweep and every run. Return the pages to start from."""
    store = workspace.store
    studies = current_tables(workspace.studies, workspace)
    sweeps = sweep_results(workspace, name_damaged=True)
    runs = [run for run in reversed(read_records(store)[0]) if run.status == "finished"]
    if not studies and not sweeps and not runs:
        raise UserError(
            f"Nothing to report for profile {workspace.profile_name}. "
            "Run `dvc repro`, `bench train` or `bench ablate` first, or give --from-snapshot."
        )

    albums = albums_of(workspace)
    tables = list(studies)
    for folder, stored in sweeps.items():
        tables.append(up_to_date(stored, store, metrics_of(workspace.root)))
        render_kept_sweep(folder, tables[-1], albums)
    pages = []
    if studies:
        pages.append(render_profile(studies, albums))
    if runs:
        pages.append(render_all_runs(runs, lambda run: run_estimates(run, store), albums))
    return [render_index(workspace), *pages], tables


def _render_snapshot(
    workspace: Workspace, with_photos: bool, renew: bool
) -> tuple[list[Path], list[StudyResult]]:
    """Render a snapshot from its own data, which needs neither the dataset nor the store."""
    if snapshot_data(workspace.snapshot) is None:
        raise UserError(f"There is no snapshot in {workspace.snapshot}. `--snapshot` makes one.")
    read = dataset_reader(workspace)
    with opened_archive(workspace.snapshot) as archive:
        known = metrics_of(workspace.root)
        tables = [up_to_date(table, archive.store, known) for table in tables_in(archive)]
        if not tables:
            raise UserError(f"{archive.path} has no tables. `--snapshot` makes it again.")
        if renew:
            for place, table in enumerate(tables):
                if (workspace.ablations / f"{table.study}.yaml").is_file():
                    tables[place] = table.worded_as(load_study(workspace.ablations, table.study))
            write_snapshot(tables, archive.store, workspace)
        copies = LocalCopies(workspace, read) if with_photos else None
        pages = render_snapshot(tables, archive.store, NoAlbums(workspace, read), copies)
    return pages, tables
