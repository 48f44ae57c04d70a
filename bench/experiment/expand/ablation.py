"""The study behind a `bench ablate` command, and the name of its page."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bench.config.overrides import shown
from bench.config.params import MAX_SEEDS
from bench.config.schema import replaced
from bench.errors import UserError
from bench.experiment.expand import expand
from bench.experiment.expand.rows import Grid, default_model
from bench.experiment.expand.settings import Values
from bench.experiment.resources import Resources
from bench.experiment.study import BASE, Study, load_study
from bench.experiment.values import Experiment
from bench.store.keys import digest


@dataclass(frozen=True)
class Ablation:
    """What the user asked for. Without a study's name, it varies the base study for one model."""

    study: str | None
    model: str | None
    grid: Grid
    one_at_a_time: bool
    seeds: int | None
    typed: Values
    metric: str | None = None


def expand_ablation(
    ablation: Ablation, resources: Resources, added: Mapping[int, int] | None = None
) -> Experiment:
    """Expand a sweep under a name that its runs decide, so that no other replaces its page."""
    study = _study(ablation, resources)
    subject = Path(ablation.study).stem if ablation.study else str(study.model)
    experiment = expand(subject, study, resources, ablation.grid, ablation.typed, added)

    words = "-".join([resources.workspace.profile_name, subject, *ablation.grid])
    safe_words = re.sub(r"[^A-Za-z0-9_]+", "-", words)[:80]
    runs = [row.runs or row.captions for row in experiment.outline.rows]
    name = f"{safe_words}-{digest(study.split, runs, *filter(None, [ablation.metric]))[:8]}"
    outline = replaced(
        experiment.outline, name=name, study=ablation.study or BASE, arguments=_arguments(ablation)
    )
    return replaced(experiment, outline=outline)


def _arguments(ablation: Ablation) -> list[str]:
    """Return the arguments of the command that asks for this sweep."""
    arguments = [ablation.study] if ablation.study else []
    if ablation.model:
        arguments += ["--model", ablation.model]
    for name, values in ablation.grid.items():
        arguments += ["--grid", f"{name}={','.join(map(shown, values))}"]
    if ablation.seeds:
        arguments += ["--seeds", str(ablation.seeds)]
    if ablation.metric:
        arguments += ["--metric", ablation.metric]
    if ablation.one_at_a_time:
        arguments.append("--one-at-a-time")
    for name, value in ablation.typed.items():
        arguments += ["--set", f"{name}={shown(value)}"]
    return arguments


def _study(ablation: Ablation, resources: Resources) -> Study:
    """Return the named study, or the base one, as the other options change it."""
    name = ablation.study
    if name is None and not ablation.grid and not ablation.seeds:
        raise UserError("Name a study, or give a grid such as --grid decoder_layers=1,2,4,6.")
    if ablation.seeds is not None and ablation.seeds < 1:
        raise UserError(f"--seeds is {ablation.seeds:,}, and must be 1 or more.")
    if ablation.seeds and ablation.seeds > MAX_SEEDS:
        raise UserError(f"--seeds is {ablation.seeds:,}, and the limit is {MAX_SEEDS}.")
    study = load_study(resources.workspace.ablations, name or BASE)
    if study.search:
        raise UserError(f"{name} is a search. Run it with `bench search {name} --trials N`.")

    rows = study.rows
    model = study.model
    if not rows:
        model = ablation.model or model or default_model(ablation.grid, resources.models)
    elif ablation.model:
        rows = [row for row in rows if (row.model or model) == ablation.model]
        if not rows:
            raise UserError(f"The study {name} has no row of the model {ablation.model!r}.")
    if ablation.seeds:  # a typed number is literal, so no row gets more
        rows = [replaced(row, main=False, seeds=None) for row in rows]

    title = study.title
    if ablation.grid:
        title = f"{title if name else model} over {', '.join(ablation.grid)}"
    has_own_rows = not ablation.grid and not ablation.model
    changes: dict[str, object] = {
        "title": title,
        "model": model,
        "rows": rows,
        "metric": ablation.metric or study.metric,
        "one_at_a_time": ablation.one_at_a_time or study.one_at_a_time,
        "claims": study.claims if has_own_rows else [],
        "finding": study.finding if has_own_rows else None,
    }
    if ablation.seeds:
        changes["seeds"] = ablation.seeds
    return replaced(study, **changes)
