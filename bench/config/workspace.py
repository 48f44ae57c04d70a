"""A workspace: the folder with `params.yaml`, and the profiles that it defines."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from bench.config.schema import Count, Section, Whole, validated
from bench.config.settings import DataSettings, SpiceSettings
from bench.errors import UserError, unknown
from bench.storage.store import Store
from bench.text import read_yaml

_PACKAGE = Path(__file__).parents[1]
BUNDLED = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent
"""The built-in models and the workspace files: inside an installed wheel, or else the checkout."""

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]
"""Safe as a folder name, in a link and in a DVC command."""


Launcher = Literal["local", "slurm"]
MAX_JOBS = 1000
MAX_SEEDS = 100
_Word = Annotated[str, Field(pattern=r"^[^\x00-\x1f%]*$")]


class SlurmSettings(Section):
    """What each job asks the cluster for."""

    minutes: Count = 720
    """A job that runs out of them saves its state and is queued again."""
    partition: _Word | None = None
    account: _Word | None = None
    cpus_per_task: Count = 4
    mem_gb: Count | None = None
    gpus_per_task: Whole = 1
    nodes: Count = 1
    tasks_per_node: Count = 1
    """With `nodes`, the ranks that share one run of a sweep."""
    sbatch: dict[Name, _Word | Literal[True]] = {}
    """Any other options, by their long names."""


class Changes(Section):
    """To the recipes."""

    set: dict[str, Any] = {}
    """For every model. A model skips the sections that its recipe lacks, such as `detector`."""
    models: dict[str, dict[str, Any]] = {}


class StudyScale(Changes):
    """What a profile changes further for studies, sweeps and searches, which make many runs."""

    main_seeds: Annotated[Count, Field(le=MAX_SEEDS)] = 1
    """The fewest seeds of a row that its study marks as `main`."""
    ensembles: list[str] | None = None
    """The models whose ensembles are trained. None is all of them."""


class Profile(Changes):
    description: str
    data: DataSettings
    in_studies: StudyScale = StudyScale()
    jobs: Annotated[Count, Field(le=MAX_JOBS)] | None = None
    """Runs at a time. By default one for each GPU, or else one; on Slurm, as many as it takes."""
    stand_ins: dict[str, dict[Any, Any]] = {}
    """For each setting, what replaces a value that a study takes from a paper."""


class Params(Section):
    version: Literal[1] = 1
    profile: Name
    store: str = ".store"
    launcher: Launcher = "local"
    slurm: SlurmSettings = SlurmSettings()
    spice: SpiceSettings | None = None
    photos: bool = True
    """Whether reports may show the dataset's photos and reference captions."""
    studies: list[Name]
    first: list[str] | None = None
    """The models that `dvc repro` trains and reports before the others. None is all of them."""
    profiles: dict[Name, Profile]


@dataclass(frozen=True)
class Workspace:
    root: Path
    params: Params
    profile_name: str

    @classmethod
    def open(cls, profile: str | None = None, root: Path | None = None) -> Self:
        """In the current folder by default. Its store takes in what `dvc pull` brought."""
        root = (root or Path()).absolute()
        if not (root / "params.yaml").is_file():
            raise UserError(
                f"{root} is not a workspace: it has no params.yaml. "
                "Change to one, or make one with `bench init DIR`."
            )
        params = validated(Params, read_yaml(root / "params.yaml"), "params.yaml")
        if reserved := {"sweeps", "snapshots", "captions"} & set(params.profiles):
            raise UserError(f"params.yaml: reports/{reserved.pop()} has its own use. Rename it.")
        if (name := profile or params.profile) not in params.profiles:
            raise unknown("profile", name, params.profiles)
        workspace = cls(root, params, name)
        workspace.store.adopt(root / "outputs")
        return workspace

    @property
    def profile(self) -> Profile:
        return self.params.profiles[self.profile_name]

    @property
    def store(self) -> Store:
        return Store(self.root / Path(self.params.store).expanduser())

    @property
    def outputs(self) -> Path:
        return self.root / "outputs" / self.profile_name

    @property
    def ablations(self) -> Path:
        return self.root / "ablations"

    @property
    def published(self) -> Path:
        return self.ablations / "published.csv"
