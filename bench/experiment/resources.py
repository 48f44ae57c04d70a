"""What every step works with: a workspace, its models, its datasets and one scorer."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

from bench.config.schema import replaced
from bench.config.settings import DataSettings
from bench.data.manifest import Dataset
from bench.data.prepare import prepare
from bench.doubts import settle
from bench.experiment.study import PaperTable
from bench.metrics.registry import all_columns
from bench.metrics.scorer import Scorer
from bench.store.privacy import restored
from bench.store.revisions import pin_code
from bench.store.workspace import Workspace
from bench.workspace.models import Models


class Resources:
    """The things that are slow to open, so that one command opens each of them once.

    Use it in a `with` block, which ends the scorer's Java. Nothing here decides a result.
    """

    def __init__(self, workspace: Workspace, as_is: bool = False, is_worker: bool = False) -> None:
        """`as_is` overrides every doubt. A worker's command has settled them already."""
        pin_code()
        self.workspace = workspace
        self.as_is = as_is
        self._is_worker = is_worker
        self.store = workspace.store
        self.models = Models(workspace.root)
        self._datasets: dict[DataSettings, Dataset] = {}
        self._stages: dict[PaperTable, dict[str, str]] = {}
        self.store.register(workspace.root)

    def dataset(self, settings: DataSettings) -> Dataset:
        """Return the whole dataset that these settings name, checked and tokenized."""
        whole = replaced(settings, train_images=None)
        if whole not in self._datasets:
            dataset = prepare(whole, self.store)
            if not self._is_worker:
                settle(dataset.doubts, self.as_is or whole.as_is, "data")
            self._datasets[whole] = dataset
        return self._datasets[whole]

    def published_stages(self, table: PaperTable | None) -> dict[str, str]:
        """Return the last phase of each row of a paper's table."""
        if table is None:
            return {}
        if table not in self._stages:
            from bench.experiment.published import read_published  # pandas is slow to import

            numbers = read_published(self.workspace.published, table)
            assert numbers is not None
            self._stages[table] = dict(zip(numbers["row"], numbers["stage"], strict=True))
        return self._stages[table]

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.workspace.params.spice, self.workspace.root, self.workspace.chair)

    def default_columns(self, data: DataSettings) -> list[str]:
        """Return the columns where none are named. CHAIR's objects are of the profile's data."""
        names = list(self.scorer.metrics_for(None))
        if "CHAIR" in names and data.path != self.workspace.profile.data.path:
            names.remove("CHAIR")
        return all_columns(names, self.scorer.known)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if "scorer" in vars(self):
            self.scorer.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process is sent only the workspace, and opens the rest for itself."""
        return Resources, (self.workspace, self.as_is, True)


def dataset_reader(workspace: Workspace) -> Callable[[DataSettings], Dataset]:
    """Return how a report gets at the photos of the dataset that a stored result names."""

    def read(settings: DataSettings) -> Dataset:
        whole = restored(settings.model_dump(), workspace) | {"train_images": None}
        return prepare(DataSettings(**whole), workspace.store, workspace.root)

    return read
