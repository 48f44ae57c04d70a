"""Getting weights and features ready for many runs at once."""

from collections.abc import Iterable, Mapping
from typing import Any

from bench.features.sources import Sources
from bench.jobs.dispatch import Dispatcher
from bench.runs.plan import HELD_OUT, Plan
from bench.runs.runner import Runner
from bench.runs.spec import Spec
from bench.sweeps.expansion import expand
from bench.sweeps.study import load_study


def study_specs(runner: Runner, typed: Mapping[str, Any]) -> list[Spec]:
    """Every run of the studies that `params.yaml` lists."""
    workspace = runner.workspace
    studies = [load_study(workspace.ablations, name) for name in workspace.params.studies]
    rows = [row for study in studies for row in expand(runner, study, {}, typed)]
    return [spec for row in rows for ensemble in row.specs for spec in ensemble]


def fetch_weights(runner: Runner, specs: Iterable[Spec]) -> None:
    """Needs no dataset."""
    for spec in specs:
        Sources(spec.model_settings, spec.settings, runner.store).fetch_weights()


def feature_needs(plans: Iterable[Plan]) -> dict[str, int]:
    """Each distinct set of features by its key, with the most images that a run reads of it."""
    needs: dict[str, int] = {}
    for plan in plans:
        for key in plan.sources.keys(plan.dataset):
            needs[key] = max(needs.get(key, 0), len(set(plan.rows())))
    return dict(sorted(needs.items()))


def extract_features(dispatcher: Dispatcher, specs: list[Spec]) -> list[str]:
    plans = [dispatcher.runner.plan(spec) for spec in specs]
    dispatcher.extract((plan, HELD_OUT) for plan in plans)
    dispatcher.raise_failures()
    return list(feature_needs(plans))
