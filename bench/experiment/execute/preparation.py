"""Getting pretrained weights and features ready ahead of training."""

from collections.abc import Iterable, Sequence

from bench.experiment.execute.scheduling import extraction_tasks, launch_in_waves
from bench.experiment.expand.settings import Resolved
from bench.experiment.inputs import open_inputs
from bench.experiment.resources import Resources
from bench.experiment.values import Captioning
from bench.features.sources import Sources
from bench.launch.job import Launcher, raise_failures
from bench.store.store import Store


def fetch_weights(runs: Iterable[Resolved], store: Store) -> None:
    """Download the pretrained weights that these runs use. This needs no dataset."""
    for run in runs:
        Sources(run.model_settings, run.settings, store).fetch_weights()


def prepare_features(
    wanted: Sequence[Captioning], resources: Resources, launcher: Launcher
) -> list[str]:
    """Extract every feature that the wanted captions need, and return the keys."""
    failed = launch_in_waves(extraction_tasks(wanted, resources), "features", launcher, {})
    raise_failures(failed.values())
    return list(feature_needs(wanted, resources))


def feature_needs(wanted: Sequence[Captioning], resources: Resources) -> dict[str, dict[str, int]]:
    """Return, for the key of each set of features, how many images of each split are read."""
    needs: dict[str, dict[str, int]] = {}
    for captioning in wanted:
        for run in captioning.runs:
            inputs = open_inputs(run.model, run.settings, resources)
            for key in inputs.sources.keys(inputs.dataset):
                images = needs.setdefault(key, {"train": 0, "val": len(inputs.val_rows)})
                images["train"] = max(images["train"], len(inputs.train_rows))
                images[captioning.split] = len(inputs.dataset.rows(captioning.split))
    return dict(sorted(needs.items()))
