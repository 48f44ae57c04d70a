"""How many seeds each row gets: those planned, those that are trained anyway, and those added."""

from collections.abc import Mapping, Sequence
from typing import Any

from bench.config.params import MAX_SEEDS
from bench.config.schema import replaced
from bench.config.settings import Role, role_of
from bench.evidence.rounds import PILOT_SEEDS
from bench.experiment.expand.rows import ResolvedRow, ensemble_size, resolve_rows
from bench.experiment.expand.settings import Resolved
from bench.experiment.resources import Resources
from bench.experiment.study import Study, load_study


def with_ensembles_seeds(
    rows: Sequence[ResolvedRow], study: Study, resources: Resources
) -> list[ResolvedRow]:
    """Give each single-model row the seeds that `dvc repro` trains for ensembles of its runs.

    A study that states its seeds keeps them, as does one that shows the runs of `bench train`. So
    do rows that are paired by seed, since more seeds on one side would undo the pairing.
    """
    if study.ensemble > 1 or "seeds" in study.model_fields_set or not study.scaled:
        return list(rows)
    runs = {place: row.first_run for place, row in enumerate(rows) if row.first_run}
    ensembles = _ensembles({run.model for run in runs.values()}, resources)
    if not ensembles:
        return list(rows)

    found = list(rows)
    starts = [_training(run, next(iter(run.settings.phases))) for run in runs.values()]
    for (place, run), start in zip(runs.items(), starts, strict=True):
        row = rows[place]
        if row.result.fixed or starts.count(start) > 1:
            continue
        training = _training(run, run.settings.stage)
        counts = [count for other, count in ensembles if other == training]
        seeds = min(MAX_SEEDS, max([row.result.seeds, *counts]))
        found[place] = row._replace(result=replaced(row.result, seeds=seeds))
    return found


def _ensembles(models: set[str], resources: Resources) -> list[tuple[dict[str, Any], int]]:
    """Return how these models' ensembles are trained, and how many runs each row of them has."""
    workspace = resources.workspace
    found = []
    for name in workspace.studies:
        study = load_study(workspace.ablations, name)
        own = [row for row in study.rows if (row.model or study.model) in models]
        if study.ensemble == 1 or not (own if study.rows else study.model in models):
            continue
        size = ensemble_size(study, workspace.profile)
        for row in resolve_rows(replaced(study, rows=own), {}, {}, resources):
            if row.first_run:
                training = _training(row.first_run, row.first_run.settings.stage)
                found.append((training, row.result.seeds * size))
    return found


def _training(run: Resolved, last_phase: str) -> dict[str, Any]:
    """Return what decides a run's weights after one of its phases."""
    names = list(run.settings.phases)
    later = tuple(f"phases.{name}." for name in names[names.index(last_phase) + 1 :])
    training: dict[str, Any] = {"model": run.model, "last phase": last_phase}
    for name, value in run.settings.flat().items():
        is_idle = role_of(name) in (Role.USE, Role.SCORING, Role.COMPUTATION)
        if not (is_idle or name == "stage" or name.startswith(later)):
            training[name] = value
    return training


def with_own_seeds(
    rows: Sequence[ResolvedRow], profile: str, added: Mapping[int, int]
) -> list[ResolvedRow]:
    """Give rows the seeds that they state, or that `--decide` has added, by their places.

    One seed decides nothing, so the first few after it are no second look.
    """
    found = []
    for place, row in enumerate(rows):
        seeds = added.get(place, row.declared.seeds_in(profile))
        if seeds and row.first_run:
            planned = row.result.seeds if row.result.seeds > 1 else PILOT_SEEDS
            line = replaced(row.result, seeds=seeds, has_added_seeds=seeds > planned)
            row = row._replace(result=line)
        found.append(row)
    return found
