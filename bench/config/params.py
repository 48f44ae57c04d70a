"""What `params.yaml` holds: the store, the launcher, the studies and the profiles."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from bench.config.folding import Layer, Origin, fold, values_of, with_own_layout
from bench.config.schema import Count, S, Section, Whole, flatten, validated
from bench.config.settings import ChairSettings, DataSettings, SpiceSettings
from bench.config.text import parse_yaml, read_yaml
from bench.errors import UserError, unknown

_PACKAGE = Path(__file__).parents[1]
BUNDLED = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent
"""The built-in models and the workspace files: inside an installed wheel, or else the checkout."""

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]
"""Safe as a folder name, in a link and in a DVC command."""


LauncherName = Literal["local", "slurm"]
MAX_JOBS = 1000
MAX_SEEDS = 100
Seeds = Annotated[Count, Field(le=MAX_SEEDS)]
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

    seeds: Seeds = 1
    """The seeds of each row, in a study that gives no number of its own."""
    main_seeds: Seeds = 1
    """The fewest seeds of a row that its study marks as `main`."""
    ensembles: list[str] | None = None
    """The models whose ensembles are trained. None is all of them."""


class Profile(Changes):
    """A profile as it is written. `Params.whole` adds those that it extends."""

    extends: Name | None = None
    """The profile that it starts from. What it gives itself overrides all of that one."""
    description: str = ""
    data: dict[str, Any] = {}
    chair: ChairSettings | None = None
    """Switches CHAIR on, for this profile's data."""
    in_studies: StudyScale = StudyScale()
    more_studies: list[Name] = []
    """Studies that `dvc repro` runs in this profile alone, after those of every profile."""
    without_studies: list[Name] = []
    """Those of the top level's `studies` that it leaves out in this profile."""
    jobs: Annotated[Count, Field(le=MAX_JOBS)] | None = None
    """Runs at a time. By default one for each GPU, or else one; on Slurm, as many as it takes."""
    stand_ins: dict[str, dict[Any, Any]] = {}
    """For each setting, what replaces a value that a study takes from a paper."""


@dataclass(frozen=True)
class WholeProfile:
    """A profile together with those that it extends."""

    lineage: dict[str, Profile]
    """By name, from the first ancestor on."""

    def _last(self, name: str, within: str = "") -> Any:
        """Return a key's value in the last profile that gives it, or else its default."""
        parts = [getattr(each, within) if within else each for each in self.lineage.values()]
        giving = [part for part in parts if name in part.model_fields_set]
        return getattr((giving or parts)[-1], name)

    @property
    def description(self) -> str:
        return str(self._last("description"))

    @property
    def chair(self) -> ChairSettings | None:
        chair: ChairSettings | None = self._last("chair")
        return chair

    @property
    def more_studies(self) -> list[str]:
        return list(self._last("more_studies"))

    @property
    def without_studies(self) -> list[str]:
        return list(self._last("without_studies"))

    @property
    def jobs(self) -> int | None:
        jobs: int | None = self._last("jobs")
        return jobs

    @property
    def scale(self) -> StudyScale:
        """The seeds and ensembles of `in_studies`."""
        names = StudyScale.model_fields.keys() - Changes.model_fields.keys()
        return StudyScale(**{name: self._last(name, "in_studies") for name in names})

    def data_layer(self, name: str) -> Layer:
        """Return what one of the lineage says of the dataset."""
        values = flatten({"data": self.lineage[name].data})
        if self.lineage[name].extends:
            values = with_own_layout(values)
        return Layer(Origin("profile", f"params.yaml: profiles.{name}.data"), values)

    @property
    def data(self) -> DataSettings:
        folded = values_of(fold(map(self.data_layer, self.lineage)))
        return self._section(DataSettings, "data", folded)

    def shared(self, schema: type[S], section: str) -> S:
        """Return a section of the settings as `set` gives it to every model."""
        values: dict[str, Any] = {}
        for profile in self.lineage.values():
            values |= flatten(profile.set)
        return self._section(schema, section, values)

    def _section(self, schema: type[S], section: str, dotted: Mapping[str, Any]) -> S:
        own = {}
        for name, value in dotted.items():
            if name.startswith(f"{section}."):
                own[name.removeprefix(f"{section}.")] = value
        return validated(schema, own, f"params.yaml, profile {list(self.lineage)[-1]}, {section}")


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
    only: list[str] | None = None
    """The models whose rows a study's file has trained. None is all of them."""
    profiles: dict[Name, Profile]

    def whole(self, name: str) -> WholeProfile:
        """Return a profile together with those that it extends."""
        lineage: dict[str, Profile] = {}
        current: str | None = name
        while current is not None:
            if current in lineage:
                raise UserError(f"params.yaml: the profile {current} extends itself.")
            if current not in self.profiles:
                kind = f"profile that {next(iter(lineage))} extends:" if lineage else "profile"
                raise unknown(kind, current, self.profiles)
            lineage = {current: self.profiles[current], **lineage}
            current = self.profiles[current].extends
        return WholeProfile(lineage)


def shipped_profiles() -> Any:
    """Return the package's profiles as written. A clone's file is the user's, so git has them."""
    if not (BUNDLED / ".git").exists():
        return read_yaml(BUNDLED / "params.yaml")["profiles"]
    from dvc.scm import Git

    with Git(str(BUNDLED)) as git:
        text = git.get_fs("HEAD").read_text("params.yaml", "utf-8")
    return parse_yaml(text, "params.yaml at HEAD")["profiles"]
