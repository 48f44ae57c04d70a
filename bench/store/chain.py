"""The chain of keys: data, features, each phase of training, predictions, scores, and the run.

A key hashes its parent, its own settings and the revision of the code that computes it. Paths, the
device and the decoding batch size are in no key, and neither is a setting at its default. Users'
stores hold these keys, so what goes into them must never change.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bench.config.models import ModelEntry
from bench.config.settings import DecodeSettings, RunSettings, Split
from bench.store.keys import digest
from bench.store.revisions import REVISIONS

Identities = Mapping[str, Mapping[str, Any]]
"""For each input of a model, all that decides its features."""


class MemberIdentity(NamedTuple):
    """A trained model as it decodes today. Its code may have changed since it was trained."""

    checkpoint: str
    code: str
    features: Identities


def code_key(entry: ModelEntry) -> str:
    """Return a built-in model's revision, or a hash of the code of a user's model.

    A variant without code has that of the model which it extends, and so shares that one's runs.
    """
    entry = entry.architecture
    if entry.is_built_in:
        return f"{entry.name}@{entry.about.revision}"
    # Like a setting at its default, the first revision of a borrowed model is left out.
    revised = [code_key(other) for other in entry.borrowed if other.about.revision > 1]
    return digest(entry.about.revision, [*entry.code.trees.values(), *revised])


def checkpoint_keys(
    settings: RunSettings,
    *,
    data: str,
    train_images: int,
    features: Identities,
    code: str,
    model: Mapping[str, Any],
) -> dict[str, str]:
    """Return the key of each phase's checkpoint. A later phase changes no earlier key."""
    parent = digest(
        [data, train_images, features],
        [code, model],
        [settings.vocabulary.keyed(), settings.seed, REVISIONS["xe"]],
    )
    keys = {}
    for name, phase in settings.phases_to_run().items():
        keys[name] = digest(parent, name, phase.keyed(), REVISIONS[phase.objective])
        parent = keys[name]
    return keys


def predictions_key(
    members: Sequence[MemberIdentity], data: str, split: Split, decode: DecodeSettings
) -> str:
    """Return the key of a split's captions, from one model or an ensemble in any order."""
    ordered = sorted(members, key=lambda member: member.checkpoint)
    settings = decode.keyed("batch_images")
    return digest("predictions", REVISIONS["decode"], ordered, data, split, settings)


def outside_key(data: str, split: Split, captions: Mapping[str, str]) -> str:
    """Return the key of captions that came from someone's file."""
    return digest("outside", data, split, captions)


def scores_key(predictions: str, max_refs: int | None) -> str:
    """Return the key of the official scores. Any other metric derives its own key from it."""
    return digest("scores", REVISIONS["score"], predictions, max_refs)


def run_id(scores: Mapping[Split, str]) -> str:
    return digest("run", scores)
