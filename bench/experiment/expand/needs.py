"""The runs whose weights and features `bench features` gets ready."""

from bench.config.settings import Split
from bench.doubts import settle
from bench.experiment.expand.ignored import warn_of_ignored
from bench.experiment.expand.rows import first_runs, resolve_rows
from bench.experiment.expand.runs import HELD_OUT
from bench.experiment.expand.settings import Resolved, Values, resolve
from bench.experiment.resources import Resources
from bench.experiment.study import load_study


def needed_runs(
    model: str | None, typed: Values, resources: Resources
) -> list[tuple[Resolved, Split]]:
    """Return a model's run, or else the runs of all studies, each with a split that it decodes.

    No data is read. Seeds share their features, so each row's first seed stands for all of them.
    """
    workspace = resources.workspace
    needed: list[tuple[Resolved, Split]] = []
    if model:
        run = resolve(model, resources, typed=typed)
        settle(run.doubts, resources.as_is)
        needed += [(run, split) for split in HELD_OUT]
    else:
        for name in workspace.studies:
            study = load_study(workspace.ablations, name)
            rows = resolve_rows(study, {}, typed, resources)
            needed += [(run, study.split) for run in first_runs(rows)]
    warn_of_ignored([run for run, _ in needed], typed)
    return needed
