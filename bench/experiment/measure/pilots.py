"""Finding the pilot that `bench power` goes by: a stored table, or two systems' seeds."""

import re
from pathlib import Path

from bench.errors import UserError
from bench.evidence.power import typical_seeds
from bench.evidence.statistics import difference_spread
from bench.experiment.measure.analysis import judged_by_todays_rules
from bench.experiment.measure.planning import (
    DEFAULT_EFFECT,
    PILOT_SEEDS,
    Forecast,
    Goal,
    forecast,
    rerun_command,
    study_forecasts,
)
from bench.experiment.measure.systems import ScoredSystem
from bench.experiment.published import cell_values, read_published
from bench.experiment.results import StudyResult
from bench.progress import note
from bench.store.snapshots import snapshot_data
from bench.store.store import Store
from bench.store.workspace import Workspace


def forecast_study(name: str, effect: float | None, workspace: Workspace) -> list[Forecast]:
    """Return the power of a study's comparisons, from its stored result with the most seeds."""
    result = _best_pilot(Path(name).stem, workspace)
    if result.has_older_tests:
        raise UserError(f"The store lacks the scores of {name}. Run it again.")

    published = cell_values(read_published(workspace.published, result))
    forecasts = study_forecasts(result, published, effect)
    if forecasts:
        return forecasts
    if sum(bool(row.predictions) for row in result.rows) < 2:
        raise UserError(f"{name} has fewer than two measured rows, so it compares nothing.")
    if any(row.seeds > 1 for row in result.rows) or all(row.fixed for row in result.rows):
        raise UserError(
            f"Nothing varies between the rows of {name}, so they have no power to find."
        )
    raise UserError(
        f"No row of {name} has several seeds, so nothing says how much seeds vary. "
        f"Run a pilot first: {rerun_command(result, PILOT_SEEDS)}"
    )


def forecast_systems(
    first: ScoredSystem, second: ScoredSystem, effect: float | None, fixed: bool
) -> Forecast:
    """Return the power of A minus B. With `fixed`, a side with one seed needs no more."""
    systems = [side.resampled(fixed and len(side.seeds) == 1) for side in (first, second)]
    spread = difference_spread(systems[0], systems[1])
    if spread.lone_seeds == 2:
        raise UserError(
            "With one seed on each side, nothing says how much seeds vary. Join two or more with "
            "commas, or give --fixed if these very captions are what you want to compare."
        )

    costs = []
    for side, system in zip((first, second), systems, strict=True):
        if not system.is_fixed:
            costs.append((system.seeds, side.seconds))
    goal = Goal(effect) if effect else Goal(DEFAULT_EFFECT, "--effect sets another")
    found = forecast("A minus B", spread, typical_seeds(spread.seeds), goal, costs)
    if found is None:
        raise UserError(
            "The difference does not vary over these images, so it has no power to find."
        )
    return found


def _best_pilot(name: str, workspace: Workspace) -> StudyResult:
    """Return the stored result of a study or a sweep, and say where it is from."""
    profile = workspace.profile_name
    paths = [
        workspace.outputs / stage / "studies" / f"{name}.json" for stage in ("score", "preview")
    ]
    own_sweep = re.compile(re.escape(f"{profile}-{name}-") + "[0-9a-f]{8}")
    sweeps = workspace.root.glob("reports/sweeps/*/result.json")
    for path in sorted(sweeps, key=lambda path: path.stat().st_mtime, reverse=True):
        if path.parent.name == name or own_sweep.fullmatch(path.parent.name):
            paths.append(path)
    found = [path for path in paths if path.is_file()]
    if found:
        path = max(found, key=_measured_seeds)
        note(f"The pilot is {path.relative_to(workspace.root)}.")
        return judged_by_todays_rules(StudyResult.load(path), workspace.store)

    with snapshot_data(workspace.snapshot) as data:
        for path in data.glob("studies/*.json"):
            if path.stem.partition("-")[2] == name:
                note(f"The pilot is in {workspace.snapshot.relative_to(workspace.root)}.")
                return judged_by_todays_rules(StudyResult.load(path), Store(data))
    raise UserError(
        f"There is no stored result of {name!r} in profile {profile}. For a study, run a pilot "
        f"first: bench ablate {name} --profile {profile} --seeds {PILOT_SEEDS}. "
        "For two systems, give both."
    )


def _measured_seeds(path: Path) -> int:
    return sum(len(row.predictions) for row in StudyResult.load(path).rows)
