"""One command's access to a workspace: its models, its datasets and one scorer."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from bench.config.overrides import Names, layered, with_own_images
from bench.config.schema import validated
from bench.config.settings import DataSettings, RunSettings, Split
from bench.config.workspace import Workspace
from bench.data.manifest import Dataset, Manifest
from bench.data.prepare import manifest_path, prepare
from bench.errors import UserError
from bench.progress import say
from bench.registry import Models
from bench.runs.departures import MIXED_EXTRACTORS
from bench.runs.evaluation import Evaluation
from bench.runs.fitting import fit, is_trained
from bench.runs.ignored import warn_of_ignored
from bench.runs.plan import Plan
from bench.runs.records import Run
from bench.runs.spec import Spec, resolve
from bench.runs.trained import TrainedRun
from bench.scoring.metrics import Scorer

_EVALUATION_SECTIONS = ("data.", "decode.", "score.", "imported.", "graphs.images")


class Runner:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.store = workspace, workspace.store
        self.models = Models(workspace.root)
        self.scorer = Scorer(workspace.params.spice)
        self._warned = False
        self.store.register(workspace.root)
        self._datasets: dict[DataSettings, Dataset] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.scorer.close()

    def spec(
        self, model: str, study: Mapping[str, Any], typed: Mapping[str, Any], scaled: bool = False
    ) -> Spec:
        spec = resolve(self.workspace, self.models, model, study, typed, scaled)
        if MIXED_EXTRACTORS in spec.departures and not self._warned:
            say(f"Warning: {MIXED_EXTRACTORS}")
            self._warned = True
        return spec

    def dataset(self, settings: DataSettings) -> Dataset:
        whole = settings.model_copy(update={"train_images": None})
        if whole not in self._datasets:
            self._datasets[whole] = prepare(whole, self.store)
        return self._datasets[whole]

    def plan(self, spec: Spec) -> Plan:
        return Plan(
            spec, self.dataset(spec.settings.data), self.models.entry(spec.model).code, self.store
        )

    def train(self, plan: Plan) -> Run:
        self.check_spice([plan])
        return fit(plan, self.models)

    def check_spice(self, plans: Sequence[Plan]) -> None:
        """A broken set-up should show before the training, not after it."""
        if self.scorer.spice and not all(map(is_trained, plans)):
            self.scorer.spice.check()

    def evaluation(
        self, runs: Sequence[Run], split: Split, settings: RunSettings | None = None
    ) -> Evaluation:
        """With the data and decoding of `settings`, or else of the first run."""
        settings = settings or runs[0].settings
        dataset = self.dataset(settings.data)
        for key in {run.data for run in runs} - {dataset.key}:
            self._warn_of_seen_images(Manifest.load(manifest_path(self.store, key)), dataset, split)
        return Evaluation(self.members(runs, settings), dataset, split, settings.decode)

    def members(self, runs: Sequence[Run], settings: RunSettings) -> list[TrainedRun]:
        """Runs that share the first one's feature files read those of `settings` instead."""
        members = []
        for run in runs:
            files = {
                name: getattr(settings, name)
                for name in ("imported", "graphs")
                if getattr(run.settings, name) == getattr(runs[0].settings, name)
            }
            run = run.model_copy(update={"settings": run.settings.model_copy(update=files)})
            members.append(TrainedRun(run, self.models, self.store))
        return members

    def warn_of_ignored(
        self, runs: Sequence[Run], settings: RunSettings, typed: Mapping[str, Any]
    ) -> None:
        """Warn of each typed setting that none of these runs reads when it is evaluated."""
        changes = {"data": settings.data, "imported": settings.imported}
        specs = []
        for run in runs:
            own = run.settings.model_copy(update=changes)
            model = self.models.settings(run.model, own.model)
            specs.append(Spec(run.model, run.profile, own, model, [], []))
        warn_of_ignored(specs, typed)

    @staticmethod
    def _warn_of_seen_images(trained_on: Manifest, dataset: Dataset, split: Split) -> None:
        say("This is not the dataset that the run was trained on.")
        seen = {i.checksum or i.id for i in trained_on.images if i.split == "train"}
        images = (dataset.manifest.images[row] for row in dataset.rows(split))
        if shared := sum((image.checksum or image.id) in seen for image in images):
            say(f"Warning: {shared:,} of these {split} images are in the run's training split.")


def evaluation_settings(run: Run, typed: Mapping[str, Any]) -> RunSettings:
    """A run's settings, with those changed that need no new training."""
    values = run.settings.model_dump(mode="json")
    changes = Names(run.model, values).expand(typed)
    for name in changes:
        if not name.startswith(_EVALUATION_SECTIONS) or name.endswith(
            ("train_images", "max_regions")
        ):
            raise UserError(
                f"{name} is fixed by training. Evaluation takes data.*, decode.*, score.* and the "
                "imported files, graphs.images among them."
            )
    changes = with_own_images(changes)
    return validated(RunSettings, layered(values, changes), f"Settings of {run.model}")
