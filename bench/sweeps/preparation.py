"""Getting weights and features ready for many runs at once."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from bench.config.settings import Split
from bench.features.sources import Sources
from bench.jobs.dispatch import Dispatcher
from bench.runs.plan import Plan
from bench.runs.runner import Runner
from bench.runs.spec import Spec
from bench.sweeps.expansion import expand
from bench.sweeps.study import load_study

Needs = Mapping[Split, list[Spec]]
"""Runs by the split that they are decoded on."""


def study_specs(runner: Runner, typed: Mapping[str, Any]) -> Needs:
    """Every run of the studies that `params.yaml` lists."""
    workspace, needs = runner.workspace, dict[Split, list[Spec]]()
    for name in workspace.params.studies:
        study = load_study(workspace.ablations, name)
        rows = expand(runner, study, {}, typed)
        needs.setdefault(study.split, []).extend(s for r in rows for e in r.specs for s in e)
    return needs


def fetch_weights(runner: Runner, needs: Needs) -> None:
    """Needs no dataset."""
    for spec in chain(*needs.values()):
        Sources(spec.model_settings, spec.settings, runner.store).fetch_weights()


def feature_needs(wanted: Iterable[tuple[Plan, Split]]) -> dict[str, dict[str, int]]:
    """Each distinct set of features by its key, with the images of each split that are read."""
    needs: dict[str, dict[str, int]] = {}
    for plan, split in wanted:
        for key in plan.sources.keys(plan.dataset):
            images = needs.setdefault(key, {"train": 0, "val": len(plan.val_rows)})
            images["train"] = max(images["train"], len(plan.train_rows))
            images[split] = len(plan.dataset.rows(split))
    return dict(sorted(needs.items()))


def extract_features(dispatcher: Dispatcher, needs: Needs) -> list[str]:
    plan = dispatcher.runner.plan
    wanted = [(plan(spec), split) for split, specs in needs.items() for spec in specs]
    dispatcher.extract((plan, (split,)) for plan, split in wanted)
    dispatcher.raise_failures()
    return list(feature_needs(wanted))
