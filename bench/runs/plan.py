"""The chain of keys: data, features, each training phase, predictions, scores.

Each key hashes its parent, its own settings and the revision of the code that computes it. Paths,
the device and the decoding batch size are in none, and neither is a setting at its default.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bench.config.settings import DecodeSettings, Split
from bench.data.manifest import Dataset
from bench.errors import UserError
from bench.features.source import TrainingSet
from bench.features.sources import Sources
from bench.revisions import REVISIONS
from bench.runs.scoring import scores_key
from bench.runs.spec import Spec
from bench.storage.keys import digest
from bench.storage.store import Store

HELD_OUT: tuple[Split, ...] = ("val", "test")


def member_identity(checkpoint: str, code: str, sources: Sources) -> list[Any]:
    """A trained model as it decodes today: its code may have changed since it was trained."""
    return [checkpoint, code, sources.stored_identities()]


def predictions_key(
    members: Sequence[list[Any]], dataset: Dataset, split: Split, decode: DecodeSettings
) -> str:
    ordered, settings = sorted(members, key=lambda member: member[0]), decode.keyed("batch_images")
    return digest("predictions", REVISIONS["decode"], ordered, dataset.key, split, settings)


def ensemble_key(plans: Sequence["Plan"], split: Split) -> str:
    """Of what these runs will decode together, with the first one's settings."""
    first = plans[0]
    members = [plan.member for plan in plans]
    return predictions_key(members, first.dataset, split, first.spec.settings.decode)


@dataclass(frozen=True)
class Plan:
    """A run that is named but need not have been computed."""

    spec: Spec
    dataset: Dataset
    code: str
    store: Store

    def __post_init__(self) -> None:
        for split in ("train", "val"):
            if not self.dataset.captioned_rows(split):
                raise UserError(f"{self.spec.settings.data.path} has no captioned {split} images.")
        have, asked = (
            len(self.dataset.captioned_rows("train")),
            self.spec.settings.data.train_images,
        )
        if asked and asked > have:
            raise UserError(f"data.train_images is {asked:,}, but the dataset has only {have:,}.")

    @cached_property
    def sources(self) -> Sources:
        training = TrainingSet(self.dataset, self.train_rows)
        return Sources(self.spec.model_settings, self.spec.settings, self.store, training)

    @cached_property
    def train_rows(self) -> list[int]:
        return self.dataset.captioned_rows("train")[: self.spec.settings.data.train_images]

    @cached_property
    def val_rows(self) -> list[int]:
        return self.dataset.captioned_rows("val")

    def rows(self, splits: Sequence[Split] = HELD_OUT) -> list[int]:
        """All that the run reads, when it is decoded on these splits."""
        return self.train_rows + self.val_rows + [r for s in splits for r in self.dataset.rows(s)]

    @cached_property
    def checkpoints(self) -> dict[str, str]:
        """The key of each phase. A later phase changes no earlier key."""
        settings = self.spec.settings
        parent = digest(
            [self.dataset.key, len(self.train_rows), self.sources.identities()],
            [self.code, self.spec.model_settings.canonical().keyed()],
            [settings.vocabulary.keyed(), settings.seed, REVISIONS["xe"]],
        )
        keys = {}
        for name, phase in settings.phases_to_run().items():
            parent = keys[name] = digest(parent, name, phase.keyed(), REVISIONS[phase.objective])
        return keys

    @cached_property
    def member(self) -> list[Any]:
        return member_identity(self.checkpoints[self.spec.settings.stage], self.code, self.sources)

    @cached_property
    def predictions(self) -> dict[Split, str]:
        return {split: ensemble_key([self], split) for split in HELD_OUT}

    @cached_property
    def scores(self) -> dict[Split, str]:
        max_refs = self.spec.settings.score.max_refs
        return {split: scores_key(key, max_refs) for split, key in self.predictions.items()}

    @cached_property
    def id(self) -> str:
        return digest("run", self.scores)

    @property
    def budget(self) -> str:
        phases = []
        for name, phase in self.spec.settings.phases_to_run().items():
            shown = name.upper() if name == phase.objective else name
            phases.append(f"{'at most ' * bool(phase.patience)}{phase.epochs} of {shown}")
        return f"Trained on {len(self.train_rows):,} images. Epochs: {', then '.join(phases)}."

    def revisions(self) -> dict[str, int]:
        """Those that this run depends on."""
        settings = self.spec.settings
        used = {"data", "xe", "decode", "score"}
        used |= {phase.objective for phase in settings.phases_to_run().values()}
        used |= self.sources.revisions()
        used |= {"demo"} & {settings.data.path}
        return {name: REVISIONS[name] for name in sorted(used)}
