"""What the store keeps of runs: records, checkpoints, captions and scores. It needs no torch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidatorFunctionWrapHandler, model_validator

from bench.config.overrides import short_name
from bench.config.schema import flatten, replaced
from bench.config.settings import Precision, RunSettings, Split
from bench.departures import Changed, Departure, from_sentence
from bench.doubts import AS_IS, Doubt
from bench.errors import UserError, first_few
from bench.store.files import (
    Content,
    Document,
    Format,
    Frozen,
    count_weights,
    read_json,
    write_json,
)
from bench.store.revisions import PARTS, revision
from bench.store.store import Entry, Kind, Store

OUTSIDE = "outside"
"""The `decoding` of captions that came from someone's file."""


class Predictions(Document):
    FORMAT = Format("predictions")

    captions: dict[str, str]
    """By the images' stored ids."""
    decoding: str
    diagnostics: dict[str, float]
    files: dict[str, str] = {}
    """The file name of each image whose id is a number, which another listing may give another."""
    precision: Precision | None = None
    """The precision of the decoding, where it is known."""
    weights: list[str] = []
    """The checksums of the weights that made them, where those record one."""
    captioner: dict[str, Any] = {}
    """For a pretrained captioner: its name, its prompt, and all the settings of its decoding."""


OFFICIAL_COLUMNS = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr")
"""The columns of the official COCO evaluation."""


Span = tuple[int, int]
"""Where a part of a text starts and ends, in characters."""


class Scores(Document):
    FORMAT = Format("scores")

    scores: dict[str, float]
    """On the papers' scale, x100."""
    signature: str
    checks: dict[str, float]
    """Figures that expose a model that ignores the image, or games the reward."""
    images: list[str]
    statistics: dict[str, list[list[float]]]
    """For each metric, a row per image from which the score of any set of images follows."""
    shuffled: list[float] = []
    """For our own runs: each image's CIDEr with another image's caption."""
    weights: list[str] = []
    """Those of the captions that were scored."""
    marks: dict[str, list[list[Span]]] = {}
    """By metric: for each image, the parts of its caption that count against it."""

    @property
    def most_references(self) -> int | None:
        """The most references of an image that were taken, as the signature has it."""
        fields = dict(field.partition(":")[::2] for field in self.signature.split("|"))
        return int(fields["refs"].rpartition("-")[2]) if "refs" in fields else None

    def marked(self, doubts: Iterable[Doubt]) -> "Scores":
        """Return the scores with a signature that says so if any of these doubts was overridden."""
        if not any(doubt.stops for doubt in doubts):
            return self
        return replaced(self, signature=f"{self.signature}|{AS_IS}")

    def joined(self, other: "Scores") -> "Scores":
        """Return these scores with the metrics of another result for the same images."""
        update = {
            "scores": self.scores | other.scores,
            "statistics": self.statistics | other.statistics,
            "marks": self.marks | other.marks,
            "signature": "|".join(filter(None, [self.signature, other.signature])),
        }
        return replaced(self, **update)


Key = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
Status = Literal["finished", "unfinished", "failed", "pruned"]

WEIGHTS = "weights.safetensors"
_DOCUMENTS = {
    "data": "manifest.json",
    "runs": "run.json",
    "checkpoints": "checkpoint.json",
    "predictions": "predictions.json",
    "scores": "scores.json",
    "figures": "figures.json",
}
_ATTEMPT = Format("attempt")


class RunSpec(Frozen):
    """What to train: a model, its resolved settings, and the key of all that follows from them."""

    id: Key
    model: str
    profile: str
    settings: RunSettings
    departures: list[Departure]
    code: str
    revisions: dict[str, int | str]
    """Those of the `PARTS` that the run depends on."""
    data: Key
    checkpoints: dict[str, Key]
    """By phase, in order."""
    predictions: dict[Split, Key]
    scores: dict[Split, Key]
    """Where each split's results are, once something has asked for them."""
    doubts: list[Doubt] = []
    """What is doubtful about its data and its features."""
    predates: list[str] = []
    """The settings that did not exist when it was recorded. It has their original values."""

    @property
    def checkpoint(self) -> str:
        """The key of the last phase, whose weights are the run's."""
        return self.checkpoints[self.settings.stage]

    def is_outdated(self, todays_code: str, in_recipe: Iterable[str] = ()) -> bool:
        """Tell whether today's code, or a recipe with these settings, would compute it differently.

        A run from before a setting existed has that setting's original, and not the recipe's value.
        """
        todays = {part: revision(part) for part in self.revisions if part in PARTS}
        if self.code != todays_code or self.revisions != todays:
            return True
        settings = self.settings
        used = ["model.", *(f"phases.{name}." for name in settings.phases_to_run())]
        if settings.vit and not settings.vit.frozen:
            used.append("vit.")
            for name, phase in settings.phases_to_run().items():
                is_too_fast = phase.lr > settings.vit.bearable_lr(phase.objective)
                if is_too_fast and f"phases.{name}.encoder_lr" in self.predates:
                    return True
        recorded = flatten(settings.model_dump()).keys() - set(self.predates)
        return any(name.startswith(tuple(used)) and name not in recorded for name in in_recipe)

    def took_any(self, recipe: Mapping[str, Any]) -> bool:
        """Tell whether it has one of these values because its recipe had, and not by choice."""
        if not self.predates:  # it is as new as the recipe, so a study has chosen the value
            return False
        chosen = {each.name for each in self.departures if isinstance(each, Changed)}
        used = self.settings.used()
        if self.settings.vit and self.settings.vit.frozen:
            del used["vit.dropout"]
        names = [name for name in recipe if name in used and short_name(name) not in chosen]
        return any(used[name] == recipe[name] for name in names)

    @model_validator(mode="wrap")
    @classmethod
    def _note_newer_settings(cls, content: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Keep the names of the settings that were filled in, or saving it would hide them."""
        run = validate(content)
        if not isinstance(content, dict) or not isinstance(content["settings"], dict):
            return run
        filled = flatten(run.settings.model_dump()).keys() - flatten(content["settings"]).keys()
        return run.model_copy(update={"predates": sorted(filled | set(run.predates))})


def _type_departures(run: Content) -> Content:
    """Version 1 to 2: departures were sentences."""
    return run | {"departures": list(map(from_sentence, run["departures"]))}


class RunRecord(RunSpec, Document):
    """What the store knows of a run, finished or not."""

    FORMAT = Format("run", (_type_departures,))

    created: str
    environment: dict[str, Any]
    status: Status = Field("finished", exclude=True)
    cause: str = Field("", exclude=True)
    """Why it is not finished. These two are stored beside the record, in its attempt."""


class Checkpoint(Document):
    """The outcome of one phase. Its weights lie beside it."""

    FORMAT = Format("checkpoint")

    phase: str
    vocabulary: list[str]
    widths: dict[str, int]
    sources: dict[str, dict[str, Any]]
    history: list[dict[str, float]]
    selected_epoch: int
    seconds: float
    environment: dict[str, Any]
    checksum: str = ""
    """Of the weights. Earlier versions recorded none."""
    has_weights: bool = True
    """False if it came in an archive that left them out."""
    parameters: int | None = None
    """How many weights those were."""

    @property
    def val_ciders(self) -> list[float]:
        """The validation CIDEr after each epoch. Pretraining has none."""
        return [epoch["val_cider"] for epoch in self.history if "val_cider" in epoch]


def document_path(store: Store, kind: Kind, key: str) -> Path:
    """Return the file whose presence marks an entry as finished."""
    return store.folder(kind, key) / _DOCUMENTS[kind]


def is_stored(store: Store, kind: Kind, key: str) -> bool:
    return document_path(store, kind, key).exists()


def once(store: Store, kind: Kind, key: str, make: Callable[[], Document]) -> Path:
    """Make an entry unless it is finished, and return its document's path."""
    return store.once(kind, key, _DOCUMENTS[kind], make)


def load_record(store: Store, run: str) -> RunRecord:
    return RunRecord.load(document_path(store, "runs", run))


def load_checkpoint(store: Store, key: str) -> Checkpoint:
    return Checkpoint.load(document_path(store, "checkpoints", key))


def phases_of(store: Store, run: RunSpec) -> list[Checkpoint]:
    return [load_checkpoint(store, key) for key in run.checkpoints.values()]


def load_predictions(store: Store, key: str) -> Predictions:
    return Predictions.load(document_path(store, "predictions", key))


def load_scores(store: Store, keys: Sequence[str]) -> Scores:
    """Return the official scores that the first key names, joined with the others' metrics."""
    scores, *further = (Scores.load(document_path(store, "scores", key)) for key in keys)
    for other in further:
        scores = scores.joined(other)
    return scores


def weights_path(store: Store, checkpoint: str) -> Path:
    return store.folder("checkpoints", checkpoint) / WEIGHTS


def untrained_phases(store: Store, run: RunSpec) -> list[str]:
    """Return the keys of the run's checkpoints that the store has no record of."""
    return [key for key in run.checkpoints.values() if not is_stored(store, "checkpoints", key)]


def has_weights(store: Store, checkpoint: str) -> bool:
    """Tell whether a phase is trained, and did not come without its weights."""
    if not is_stored(store, "checkpoints", checkpoint):
        return False
    is_there = weights_path(store, checkpoint).exists()
    return is_there or load_checkpoint(store, checkpoint).has_weights  # if so, it is damaged


def phases_to_train(store: Store, run: RunSpec) -> list[str]:
    """Return the keys of the phases that must be trained before the run can decode."""
    lacking: list[str] = []
    needs_weights = True
    for key in reversed(run.checkpoints.values()):
        is_enough = (
            has_weights(store, key) if needs_weights else is_stored(store, "checkpoints", key)
        )
        needs_weights = not is_enough  # to train it takes the weights of the phase before
        if not is_enough:
            lacking.insert(0, key)
    return lacking


def parameters_of(store: Store, checkpoint: str) -> int | None:
    """Return how many weights a phase has. An earlier release's snapshot does not say."""
    if has_weights(store, checkpoint):
        return count_weights(weights_path(store, checkpoint))
    return load_checkpoint(store, checkpoint).parameters


def weights_of(store: Store, checkpoints: Iterable[str]) -> list[str]:
    """Return what captions and scores record of the weights that they were made with."""
    return sorted(filter(None, (load_checkpoint(store, key).checksum for key in checkpoints)))


def has_captions(store: Store, key: str, checkpoints: Sequence[str]) -> bool:
    """Tell whether the store has these captions, and the very weights that made them.

    One key can name different weights: training on another machine rounds differently.
    """
    entries: list[Entry] = [("predictions", key), *(("checkpoints", each) for each in checkpoints)]
    if not all(is_stored(store, *entry) for entry in entries):
        return False
    return load_predictions(store, key).weights == weights_of(store, checkpoints)


def parent_of(members: Iterable[RunSpec]) -> str:
    """Return the checkpoints that a run, or an ensemble's members, began with."""
    return " ".join(sorted(next(iter(run.checkpoints.values())) for run in members))


def training_seconds(store: Store, run: RunSpec) -> float:
    """Return how long all of a run's phases took, with their validation."""
    return sum(phase.seconds for phase in phases_of(store, run))


class Setback(Frozen):
    """SCST has left a run below its start, in validation CIDEr."""

    run: str
    start: float
    end: float
    beams: tuple[int, int] | None = None
    """Those of the two validations, if they differ."""


def scst_setback(store: Store, run: RunSpec) -> Setback | None:
    """Return a run's setback, if it has had one."""
    phases = list(run.settings.phases_to_run().items())
    for (first, before), (second, after) in pairwise(phases):
        if after.objective != "scst" or before.pretraining:
            continue
        scores = []
        for name in (first, second):
            phase = load_checkpoint(store, run.checkpoints[name])
            scores.append(phase.val_ciders[phase.selected_epoch - 1])
        start, end = scores
        if end < start:
            beams = (before.val_beam, after.val_beam) if before.val_beam != after.val_beam else None
            return Setback(run=run.id, start=start, end=end, beams=beams)
    return None


def resume_path(store: Store, checkpoint: str) -> Path:
    return store.scratch("resume") / f"{checkpoint}.pt"


def drop_resume_state(store: Store, checkpoint: str) -> None:
    """Delete a phase's resume file, and whatever a killed write left of one."""
    for file in store.scratch("resume").glob(f"{checkpoint}.*"):
        file.unlink(missing_ok=True)


def attempt_path(store: Store, run: str) -> Path:
    """Return where a run's record lies until the run is finished."""
    return store.scratch("attempts") / f"{run}.json"


def save_record(store: Store, run: RunRecord) -> None:
    """Store a finished run for good, or an unfinished one as an attempt."""
    if run.status == "finished":
        once(store, "runs", run.id, lambda: run)
        attempt_path(store, run.id).unlink(missing_ok=True)
        return
    record = RunRecord.FORMAT.header() | run.model_dump(mode="json")
    attempt = {"run": record, "outcome": run.status, "cause": run.cause}
    with suppress(OSError):  # a full disk must not hide the error that it caused
        write_json(attempt_path(store, run.id), _ATTEMPT.header() | attempt)


def load_attempt(path: Path) -> RunRecord:
    attempt = _ATTEMPT.read(read_json(path), path)
    record = attempt.get("run")
    if not isinstance(record, dict):
        record = {}
    header = RunRecord.FORMAT.header() | {"version": 1}  # a record of that version had none
    more = {"status": attempt.get("outcome"), "cause": attempt.get("cause")}
    return RunRecord.parse(header | record | more, path)


def run_paths(store: Store) -> dict[str, Path]:
    """Return the record of each finished run, by its id."""
    return {path.parent.name: path for path in store.root.glob(f"runs/*/{_DOCUMENTS['runs']}")}


def attempt_paths(store: Store) -> dict[str, Path]:
    """Return the attempt of each run that was started and has not finished since, by its id."""
    paths = sorted(store.scratch("attempts").glob("*.json"))
    return {path.stem: path for path in paths if not is_stored(store, "runs", path.stem)}


def matching_id(ids: Iterable[str], prefix: str) -> str:
    """Return the one id that starts with what the user typed."""
    matches = sorted(key for key in ids if prefix and key.startswith(prefix))
    if len(matches) > 1:
        raise UserError(f"Several runs start with {prefix!r}: {first_few(matches)}.")
    if not matches:
        raise UserError(
            f"There is no run {prefix!r}, or it is not finished. See `bench runs`. "
            "The runs of a snapshot or an export are here once `bench import` has taken them in."
        )
    return matches[0]


def find_run(store: Store, prefix: str) -> RunRecord:
    paths = run_paths(store)
    return RunRecord.load(paths[matching_id(paths, prefix)])


def find_ensemble(store: Store, prefixes: str | Sequence[str]) -> list[RunRecord]:
    runs = [
        find_run(store, each) for each in ([prefixes] if isinstance(prefixes, str) else prefixes)
    ]
    if not runs:
        raise UserError("Name at least one run.")
    if len({run.checkpoint for run in runs}) < len(runs):
        raise UserError("Two of these runs have the same weights, which makes no ensemble.")
    return runs


class Outline(BaseModel):
    """What can often still be read of a record that does not load, such as a newer one."""

    model: str = ""
    profile: str = ""
    created: str = ""
    checkpoints: dict[str, Key] = {}
    predictions: dict[Split, Key] = {}
    scores: dict[Split, Key] = {}


def entries_of(run: RunSpec | Outline) -> list[Entry]:
    """Return a run's checkpoints, captions and scores, each after what it is made from."""
    entries: list[Entry] = [("checkpoints", key) for key in run.checkpoints.values()]
    entries += [("predictions", key) for key in run.predictions.values()]
    entries += [("scores", key) for key in run.scores.values()]
    return entries
