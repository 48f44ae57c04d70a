"""The commands around scoring: power, the COCO test server's scores, and SPICE's set-up."""

import json
import re
from collections.abc import Sequence
from math import isfinite
from pathlib import Path
from typing import Unpack

from bench.api.judging import Reading
from bench.api.outcomes import (
    Outcome,
    inside,
    with_notes,
)
from bench.errors import UserError
from bench.evidence.rounds import PILOT_SEEDS
from bench.evidence.statistics import (
    Resampled,
    difference_spread,
    resample,
)
from bench.experiment.forecasts import DEFAULT_EFFECT, Forecast, Goal, forecast, study_forecasts
from bench.experiment.measure.analysis import up_to_date
from bench.experiment.published import cell_values, read_published, save_server_scores
from bench.experiment.table import StudyResult, analysis_revision
from bench.metrics.registry import metrics_of
from bench.metrics.systems import GivenReferences, Judging, ScoredSystem, System
from bench.progress import note
from bench.reporting.advice import comparison_name, forecast_text, pilot_command
from bench.reporting.layout import columns
from bench.reporting.pages import SWEEP_RESULT
from bench.reporting.wording import (
    in_words,
)
from bench.store.archives import opened_archive, snapshot_data
from bench.store.records import find_ensemble
from bench.store.workspace import Location, Workspace


def power(
    a: System,
    b: System | None = None,
    references: GivenReferences | None = None,
    *,
    effect: float | None = None,
    fixed: bool = False,
    **options: Unpack[Reading],
) -> Outcome:
    """Say what a study, or two systems, could detect, and what it would take to detect less.

    With `fixed`, a system that has one set of captions needs no more seeds.
    """
    if effect is not None and not (isfinite(effect) and effect >= 0.01):
        raise UserError(f"--effect is {effect}, and must be a CIDEr difference of 0.01 or more.")
    with in_words():
        judging = Judging(references, metrics=["CIDEr"], **options)
        of_study = Judging(
            metrics=["CIDEr"],
            workspace=judging.workspace,
            profile=judging.profile,
            as_is=judging.as_is,
        )
        if b is not None:
            forecasts = [_of_systems(judging.score(a, b), effect, fixed)]
        elif fixed or judging != of_study:
            raise UserError("These options are for two systems, A and B. A study has its own.")
        else:
            workspace = Workspace.open(judging.profile, Path(judging.workspace))
            forecasts = _of_study(str(a), effect, workspace)

        as_json = []
        for each in forecasts:
            needs = each.needs
            found = {
                "comparison": comparison_name(each),
                "detectable": each.detectable,
                "seeds": needs.seeds if needs and not needs.is_split_too_small else None,
                "images": needs and needs.images,
            }
            as_json.append(with_notes(found, forecast_text(each)))
        return Outcome(text="\n\n".join(map(forecast_text, forecasts)), json=as_json)


def _of_systems(sides: Sequence[ScoredSystem], effect: float | None, fixed: bool) -> Forecast:
    systems = [_resampled(side, fixed and len(side.seeds) == 1) for side in sides]
    spread = difference_spread(systems[0], systems[1])
    if spread.lone_seeds == 2:
        raise UserError(
            "With one seed on each side, nothing says how much seeds vary. Join two or more with "
            "commas, or give --fixed if these very captions are what you want to compare."
        )
    costs = []
    for side, system in zip(sides, systems, strict=True):
        if not system.is_fixed:
            costs.append((system.seeds, side.seconds))
    goal = Goal(effect, "asked") if effect else Goal(DEFAULT_EFFECT, "default")
    found = forecast(spread, goal, costs)
    if found is None:
        raise UserError(
            "The difference does not vary over these images, so it has no power to find."
        )
    return found


def _of_study(name: str, effect: float | None, workspace: Workspace) -> list[Forecast]:
    result = _best_pilot(Path(name).stem, workspace)
    if result.has_older_tests:
        raise UserError(f"The store lacks the scores of {name}. Run it again.")
    published = cell_values(read_published(workspace.published, result.published))
    forecasts = study_forecasts(result, published, effect)
    if forecasts:
        return forecasts
    if sum(row.is_decoded for row in result.rows) < 2:
        raise UserError(f"{name} has fewer than two measured rows, so it compares nothing.")
    if any(row.seeds > 1 for row in result.rows) or all(row.fixed for row in result.rows):
        raise UserError(
            f"Nothing varies between the rows of {name}, so they have no power to find."
        )
    raise UserError(
        f"No row of {name} has several seeds, so nothing says how much seeds vary. "
        f"Run a pilot first: {pilot_command(result)}"
    )


def _best_pilot(name: str, workspace: Workspace) -> StudyResult:
    """Return the stored table of this name that has the most seeds, and say where it is."""
    from bench.pipeline.outputs import current_tables
    from bench.runs.sharing import tables_in

    profile = workspace.profile_name
    known = metrics_of(workspace.root)
    found = {f"outputs/{profile}": table for table in current_tables([name], workspace)}
    sweeps = workspace.root.glob(f"reports/sweeps/*/{SWEEP_RESULT}")
    own_sweep = re.compile(re.escape(f"{profile}-{name}-") + "[0-9a-f]{8}")
    for path in sorted(sweeps, key=lambda path: path.stat().st_mtime, reverse=True):
        if path.parent.name == name or own_sweep.fullmatch(path.parent.name):
            found[str(path.relative_to(workspace.root))] = StudyResult.load(path)
    if found:
        place = max(
            found, key=lambda each: sum(row.seeds for row in found[each].rows if row.is_decoded)
        )
        note(f"The pilot is {place}.")
        return up_to_date(found[place], workspace.store, known)

    if snapshot_data(workspace.snapshot):
        with opened_archive(workspace.snapshot, only_tables=True) as archive:
            tables = [table for table in tables_in(archive) if table.name == name]
        if tables:
            note(f"The pilot is in {workspace.snapshot.relative_to(workspace.root)}.")
            if tables[0].analysed_by == analysis_revision():
                return tables[0]
            with opened_archive(workspace.snapshot) as archive:
                return up_to_date(tables[0], archive.store, known)
    raise UserError(
        f"There is no stored result of {name!r} in profile {profile}. For a study, run a pilot "
        f"first: bench ablate {name} --profile {profile} --seeds {PILOT_SEEDS}. "
        "For two systems, give both."
    )


def import_scores(
    file: Location,
    runs: str | Sequence[str],
    *,
    references: Sequence[str] = (),
    workspace: Location = ".",
) -> Outcome:
    """Put the COCO test server's scores of a run or an ensemble into the online tables."""
    from bench.metrics.submission import read_server_scores

    with in_words():
        opened = Workspace.open(root=Path(workspace))
        members = find_ensemble(opened.store, runs)
        scores = read_server_scores(Path(file), list(references))
        path = save_server_scores(opened, members, scores).relative_to(opened.root)
        table = columns([{"references": label, **values} for label, values in scores.items()])
        shown_in = f"`dvc repro` or `bench report` shows it in profile {members[0].profile}."
        return Outcome(text=f"{table}\nSaved as {path}. {shown_in}")


def setup_spice(folder: Location, *, java: str | None = None, mirror: str | None = None) -> Outcome:
    """Download what SPICE needs, check it, and return the setting that switches SPICE on."""
    from bench.metrics.spice import set_up_spice

    with in_words():
        settings = set_up_spice(Path(folder), java, mirror).model_dump()
        text = f"SPICE works. Add this line to params.yaml:\nspice: {json.dumps(settings)}"
        return Outcome(text=text, json=settings)


def spice_graphs(
    out: Location, *, profile: str | None = None, workspace: Location = "."
) -> Outcome:
    """Parse the training captions with SPICE, into a file for SGAE's `graphs.captions`."""
    from bench.metrics.spice import write_caption_graphs

    with inside(workspace, profile) as resources:
        spice = resources.workspace.params.spice
        if spice is None:
            raise UserError(
                "SPICE is off. `bench setup-spice DIR` prints the line for params.yaml."
            )
        if Path(out).exists():
            raise UserError(f"{out} exists. Name another file, or delete it.")
        dataset = resources.dataset(resources.workspace.profile.data)
        count = write_caption_graphs(dataset.references(dataset.rows("train")), spice, Path(out))
        text = f"Wrote the graphs of {count:,} captions. Use them with --set graphs.captions={out}"
        return Outcome(text=text)


def _resampled(system: ScoredSystem, is_fixed: bool = False) -> Resampled:
    is_fixed = is_fixed or system.is_imported
    return resample(
        system.seeds, parents=system.parents, is_fixed=is_fixed, known=system.ground.known
    )
