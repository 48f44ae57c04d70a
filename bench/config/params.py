"""What `params.yaml` holds: the store, the launcher, the studies and the profiles."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from bench.config.schema import Count, Section, Whole
from bench.config.settings import DataSettings, SpiceSettings

_PACKAGE = Path(__file__).parents[1]
BUNDLED = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent
"""The built-in models and the workspace files: inside an installed wheel, or else the checkout."""

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]
"""Safe as a folder name, in a link and in a DVC command."""


LauncherName = Literal["local", "slurm"]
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
    """Changes to the models' recipes. A later field overrides an earlier one."""

    set: dict[str, Any] = {}
    """For every model. A model skips the sections that its recipe lacks, such as `detector`."""
    baselines: dict[str, Any] = {}
    """For every baseline. Each takes the settings that it has."""
    models: dict[str, dict[str, Any]] = {}
    """For single models. A key may name several, with commas between them."""


class StudyScale(Changes):
    """What a profile changes further for studies, sweeps and searches, which make many runs."""

    seeds: Annotated[Count, Field(le=MAX_SEEDS)] = 1
    """The seeds of each row, in a study that gives no number of its own."""
    main_seeds: Annotated[Count, Field(le=MAX_SEEDS)] = 1
    """The fewest seeds of a row that its study marks as `main`."""
    ensembles: list[str] | None = None
    """The models whose ensembles are trained. None is all of them."""


class Profile(Changes):
    description: str
    data: DataSettings
    in_studies: StudyScale = StudyScale()
    more_studies: list[Name] = []
    """Studies that `dvc repro` runs in this profile alone, after those of every profile."""
    jobs: Annotated[Count, Field(le=MAX_JOBS)] | None = None
    """Runs at a time. By default one for each GPU, or else one; on Slurm, as many as it takes."""
    stand_ins: dict[str, dict[Any, Any]] = {}
    """For each setting, what replaces a value that a study takes from a paper."""


class Params(Section):
    version: Literal[1] = 1
    profile: Name
    store: str = ".store"
    launcher: LauncherName = "local"
    slurm: SlurmSettings = SlurmSettings()
    spice: SpiceSettings | None = None
    photos: bool = True
    """Whether reports may show the dataset's photos and reference captions."""
    tensorboard: bool = True
    """Whether training writes its curves into `logs/`."""
    studies: list[Name]
    first: list[str] | None = None
    """The models that `dvc repro` trains and reports before the others. None is all of them."""
    profiles: dict[Name, Profile]
