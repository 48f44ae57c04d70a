"""Getting weights and features ready for many runs at once."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from bench.data.manifest import Dataset
from bench.features.extraction import ensure_features, features_key
from bench.features.extractor import Extractor
from bench.features.sources import Sources
from bench.runs.runner import Runner
from bench.runs.spec import Spec
from bench.sweeps.expansion import expand
from bench.sweeps.study import load_study


class Need(NamedTuple):
    dataset: Dataset
    extractor: Extractor
    rows: set[int]


def study_specs(runner: Runner, typed: Mapping[str, Any]) -> list[Spec]:
    """Every run of the studies that `params.yaml` lists."""
    workspace = runner.workspace
    studies = [load_study(workspace.ablations, name) for name in workspace.params.studies]
    return [spec for s in studies for row in expand(runner, s, {}, typed) for spec in row.specs]


def fetch_weights(specs: Iterable[Spec]) -> None:
    """Needs no dataset."""
    for spec in specs:
        Sources(spec.model_settings.inputs(), spec.settings).identities()


def feature_needs(runner: Runner, specs: Iterable[Spec]) -> dict[str, Need]:
    """Each distinct set of features by its key, with the rows that some run may read."""
    needs: dict[str, Need] = {}
    for plan in map(runner.plan, specs):
        dataset = plan.dataset
        for extractor in plan.sources.extractors.values():
            need = needs.setdefault(
                features_key(dataset, extractor), Need(dataset, extractor, set())
            )
            need.rows.update(plan.train_rows, dataset.rows("val"), dataset.rows("test"))
    return needs


def extract_features(runner: Runner, specs: Iterable[Spec]) -> list[str]:
    needs = feature_needs(runner, specs)
    for need in needs.values():
        ensure_features(*need, runner.store)
    return list(needs)
