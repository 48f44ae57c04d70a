"""An ad hoc sweep, as `bench ablate` asks for one."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.config.workspace import MAX_SEEDS
from bench.errors import UserError
from bench.runs.ignored import warn_of_ignored
from bench.runs.runner import Runner
from bench.storage.keys import digest
from bench.sweeps.expansion import Grid, default_model
from bench.sweeps.study import BASE, load_study
from bench.sweeps.sweep import Sweep


def plan_ablation(
    runner: Runner,
    name: str | None,
    model: str | None,
    seeds: int | None,
    grid: Grid,
    typed: Mapping[str, Any],
    one_at_a_time: bool = False,
) -> Sweep:
    """A named study, or the base study for one model, crossed with the user's grid."""
    if name is None and not grid and not seeds:
        raise UserError("Name a study, or give a grid such as --grid decoder_layers=1,2,4,6.")
    if seeds and seeds > MAX_SEEDS:
        raise UserError(f"--seeds is {seeds:,}, and the limit is {MAX_SEEDS}.")
    study = load_study(runner.workspace.ablations, name or BASE)
    if study.search:
        raise UserError(f"{name} is a search. Run it with `bench search {name} --trials N`.")
    changes = {"seeds": seeds or study.seeds, "one_at_a_time": one_at_a_time or study.one_at_a_time}
    study = study.model_copy(update=changes)
    if seeds:  # a typed value is literal
        rows = [row.model_copy(update={"main": False}) for row in study.rows]
        study = study.model_copy(update={"rows": rows})
    if study.rows or study.model:
        if model is not None and study.rows:
            rows = [row for row in study.rows if (row.model or study.model) == model]
            if not rows:
                raise UserError(f"The study {name} has no row of the model {model!r}.")
            study = study.model_copy(update={"rows": rows})
        elif model is not None:
            study = study.model_copy(update={"model": model})
    else:
        study = study.model_copy(update={"model": model or default_model(runner, grid)})

    if grid or model:  # the claims are about the study's own rows
        study = study.model_copy(update={"claims": []})
    subject = Path(name).stem if name else str(study.model)
    if grid:
        title = f"{study.title if name else study.model} over {', '.join(grid)}"
        study = study.model_copy(update={"title": title})
    sweep = Sweep(runner, subject, study, grid, typed)
    specs = [row.plans[0][0].spec for row in sweep.rows if row.plans]
    warn_of_ignored(specs, typed)
    # The same runs get the same page, and other runs never replace it.
    words = re.sub(
        r"[^A-Za-z0-9_]+", "-", "-".join([runner.workspace.profile_name, subject, *grid])
    )
    runs = [row.result.runs + row.result.file_keys for row in sweep.rows]
    sweep.name = f"{words[:80]}-{digest(study.split, runs)[:8]}"
    return sweep
