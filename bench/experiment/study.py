"""A study: one YAML file in `ablations/` that lists the rows of one table."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, StrictFloat, StrictInt, model_validator

from bench.config.folding import Layer, Origin, fold, values_of
from bench.config.params import Seeds
from bench.config.schema import Count, Section, Whole, replaced, validated
from bench.config.settings import DataSettings, ImportedSettings, RunSettings
from bench.config.text import read_yaml
from bench.doubts import Doubt, settle
from bench.errors import UserError, unknown
from bench.evidence.facts import Claim, Finding
from bench.metrics.slices import Slice

BASE = "base"
"""The study that `bench ablate` starts from when it is given none."""


class PaperTable(Section):
    paper: str
    table: Count


class CaptionerSettings(Section):
    """A pretrained captioner that transformers loads, and how it decodes."""

    model: str
    """A hub id, which may end in `@COMMIT`, or a folder."""
    prompt: Annotated[str, Field(max_length=10_000)] | None = None
    """An instruction for a chat model, or the start of the caption for any other."""
    beam: Annotated[Count, Field(le=64)] = 1
    max_tokens: Annotated[Count, Field(le=1024)] = 40
    processor: dict[str, JsonValue] = {}
    """Options of its image processor, such as `do_image_splitting`."""


class Row(Section):
    """A line of the table, as the study declares it."""

    label: str | None = None
    """Without one, the row's settings stand in its place."""
    latex: Annotated[str, Field(max_length=500)] = ""
    """What stands for the label in the LaTeX export, as it is written."""
    id: str = ""
    """A short name for claims."""
    group: str = ""
    model: str | None = None
    set: dict[str, Any] = {}
    predictions: str | list[str] = []
    """Someone's predictions file instead of a model. Several are the seeds of one system."""
    run: str | list[str] = []
    """An imported run instead of a model. Several are one ensemble."""
    captioner: str | CaptionerSettings | None = None
    """A pretrained captioner instead of a model: its hub id, or that with its settings."""
    column: str | None = None
    image_column: str | None = None
    """These two name the columns of the predictions files."""
    baseline: bool = False
    """The row that the others are compared with. The default is the first that is measured."""
    against: str | None = None
    """The id or label of a control row of its own, which it is compared with instead."""
    fixed: bool = False
    """It stands for one very system and not for a method, so it needs no seeds, and has one."""
    as_is: bool = False
    """Go on in spite of the doubts about its captions or its features."""
    main: bool = False
    """It gets at least the profile's `main_seeds`."""
    seeds: Seeds | dict[str, Seeds] | None = None
    """Its own number, in every profile or by profile. `--decide` says which to write."""

    def seeds_in(self, profile: str) -> int | None:
        return self.seeds.get(profile) if isinstance(self.seeds, dict) else self.seeds

    def settle(self, doubts: Iterable[Doubt], as_is: bool) -> None:
        """Refuse the row's doubts, unless it or the command says to go on as is."""
        settle(doubts, as_is or self.as_is, "row")

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        sources = {
            "model": self.model,
            "predictions": self.files,
            "run": self.runs,
            "captioner": self.captioner,
        }
        given = [name for name, value in sources.items() if value]
        if len(given) > 1:
            raise ValueError(f"a row has one source, so it takes no {given[0]} beside {given[1]}")
        if self.set and (self.files or self.captioner):
            raise ValueError(f"a row of {given[0]} takes no model or settings")
        if self.seeds and (self.fixed or given not in ([], ["model"])):
            raise ValueError("only a row that is trained here, and is not fixed, takes seeds")
        if self.latex and not self.label:
            raise ValueError("latex stands for a row's label, so it goes with one")
        plain = re.sub(r"\\.", "", self.latex)
        if plain.count("{") != plain.count("}") or plain.count("$") % 2 or set(plain) & set("%&\n"):
            raise ValueError("latex must be one line with paired braces and $, and no bare % or &")
        if self.fixed and len(self.files) > 1:
            raise ValueError(
                f"the row of {self.files[0]} is one fixed system, so it takes one file"
            )
        return self

    @property
    def files(self) -> list[str]:
        return [self.predictions] if isinstance(self.predictions, str) else self.predictions

    @property
    def runs(self) -> list[str]:
        return [self.run] if isinstance(self.run, str) else self.run


class OtherDataset(Section):
    """A dataset on which the rows are scored too, though they were not trained on it."""

    data: DataSettings
    split: Literal["val", "test"] | None = None
    """The default is the study's."""
    max_refs: Count | None = None
    metrics: Annotated[list[str], Field(min_length=1)] | None = None
    """Its columns. The default is the table's metric."""
    imported: ImportedSettings | None = None
    graphs: str | None = None
    """These two are its own files, for the rows that read `imported` or `graphs.images`."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, content: Any) -> Any:
        return {"data": {"path": content}} if isinstance(content, str) else content

    def applied_to(self, settings: RunSettings) -> RunSettings:
        """Return a run's settings with this dataset's files in place of its own."""
        if self.imported:
            settings = replaced(settings, imported=self.imported)
        if self.graphs and settings.graphs and settings.graphs.images:
            settings = replaced(settings, graphs=replaced(settings.graphs, images=self.graphs))
        return settings


class Range(Section):
    low: StrictInt | StrictFloat
    high: StrictInt | StrictFloat
    log: bool = False
    relative: bool = False
    """The ends are factors on the setting's value in the profile."""


class SearchSettings(Section):
    space: dict[str, list[Any] | Range] = {}
    startup_trials: Whole = 10
    """So many are drawn at random, and so many must be complete before any is pruned."""
    prune: bool = True
    seed: Whole = 0
    """The sampler's."""


class Study(Section):
    version: Literal[1] = 1
    title: str
    note: str = ""
    published: PaperTable | None = None
    split: Literal["val", "test"] = "val"
    metrics: Annotated[list[str], Field(min_length=1)] | None = None
    """The columns. The default is every metric that needs no set-up."""
    metric: str = "CIDEr"
    """The one in which rows are tested against the control row, and that a search optimises."""
    references: list[Count] = []
    """Online style: a column for each count, scored against that many first references."""
    slices: dict[str, Slice] = {}
    datasets: Annotated[dict[str, OtherDataset], Field(max_length=20)] = {}
    """These two give further columns."""
    ranking: bool = False
    """Test every pair of rows, and not only each row against its control row."""
    diagnostics: bool = True
    ensemble: Annotated[Count, Field(le=100)] = 1
    """Each row is this many seeds, decoded together."""
    seeds: Seeds = 1
    """Each row is the mean of this many runs, or ensembles."""
    scaled: bool = True
    """Whether the profile's `in_studies` applies. If not, a row is what `bench train` makes."""
    model: str | None = None
    """For rows that name none. A row with no model at all is shown as not run."""
    set: dict[str, Any] = {}
    models: dict[str, dict[str, Any]] = {}
    rows: list[Row] = []
    grid: dict[str, list[Any]] = {}
    one_at_a_time: bool = False
    """Instead of the grid's product: the base, and each value with all else at the base."""
    claims: list[Claim] = []
    finding: Finding | None = None
    figures: bool = False
    """Draw the attention or fusion maps of the control row."""
    search: SearchSettings | None = None
    written_in: dict[str, str] = Field({}, exclude=True)
    """For each of the keys above, the file that gives it. `load_study` fills this in."""


def load_study(folder: Path, name: str) -> Study:
    """Read a study, by its name in `folder` or by its path."""
    folded = fold(study_layers(study_path(folder, name)))
    written_in = {key: each.origin.place for key, each in folded.items()}
    return validated(Study, values_of(folded) | {"written_in": written_in}, name)


def study_path(folder: Path, name: str) -> Path:
    if name.lower().endswith((".yaml", ".yml")):
        return Path(name)
    path = folder / f"{name}.yaml"
    if not path.is_file():
        raise unknown("study", name, (file.stem for file in folder.glob("*.yaml")))
    return path


def study_layers(path: Path, children: tuple[Path, ...] = ()) -> list[Layer]:
    """Return the top-level keys of the studies that a file `extends`, and then its own."""
    if path.resolve() in children:
        raise UserError(f"{path} extends itself.")
    values = read_yaml(path)
    parent = values.pop("extends", None)
    own = Layer(Origin("study", Path(path.parent.name, path.name).as_posix()), values)
    if parent is None:
        return [own]
    return [*study_layers(study_path(path.parent, str(parent)), (*children, path.resolve())), own]
