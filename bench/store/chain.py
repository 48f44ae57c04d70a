"""The chain of keys: data, features, each phase of training, predictions, scores, and the run.

A key hashes its parent, its own settings and the revision of the code that computes it. Paths, the
device and the decoding batch size are in no key, and neither is a setting at its original. Users'
stores hold these keys, so what goes into them must never change.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from bench.config.settings import DecodeSettings, Precision, PrecisionSetting, RunSettings, Split
from bench.store.files import FEATURES_FORMAT, open_tensors, read_resume, tensor_header
from bench.store.keys import digest
from bench.store.records import Checkpoint, document_path, is_stored, load_predictions, resume_path
from bench.store.revisions import edits, revision
from bench.store.store import Kind, Store
from bench.workspace.models import ModelEntry

Identities = Mapping[str, Mapping[str, Any]]
"""For each input of a model, all that decides its features."""


class MemberIdentity(NamedTuple):
    """A trained model as it decodes today. Its code may have changed since it was trained."""

    checkpoint: str
    code: str
    features: Identities


def code_key(entry: ModelEntry) -> str:
    """Return a built-in model's revision with any edits, or a hash of the code of a user's model.

    A variant without code has that of the model which it extends, and so shares that one's runs.
    """
    entry = entry.architecture
    if entry.is_built_in:
        return built_in_key(entry.name, entry.about.revision)
    # Like a setting at its original, the first revision of a borrowed model is left out.
    revised = [code_key(other) for other in entry.borrowed if other.about.revision > 1]
    return digest(
        entry.about.revision, [*entry.code.trees.values(), *revised], *edits(*entry.code.ours)
    )


def built_in_key(model: str, number: int) -> str:
    return "+".join([f"{model}@{number}", *edits(f"bench.zoo.{model}")])


def checkpoint_keys(
    settings: RunSettings,
    *,
    data: str,
    train_images: int,
    features: Identities,
    code: str,
    model: Mapping[str, Any],
    in_precision: Callable[[str, list[str]], str],
    start: str | None,
    terms: Mapping[str, Sequence[str]],
) -> dict[str, str]:
    """Return the key of each phase's checkpoint. A later phase changes no earlier key.

    `start` is the checkpoint that training starts from, and `terms` has the keys of each phase's
    own rewards and losses. `in_precision` takes a key and those before it, and returns the key
    in the run's precision.
    """
    parent = digest(
        [data, train_images, features],
        [code, model],
        [settings.vocabulary.keyed(), settings.seed, revision("xe")],
    )
    if start:
        parent = digest(parent, start)
    keys: dict[str, str] = {}
    for name, phase in settings.phases_to_run().items():
        key = digest(parent, name, phase.keyed(), revision(phase.objective), *terms[name])
        keys[name] = in_precision(key, list(keys.values()))
        parent = keys[name]
    return keys


def predictions_key(
    members: Sequence[MemberIdentity], data: str, split: Split, decode: DecodeSettings
) -> str:
    """Return the key of a split's captions, from one model or an ensemble in any order."""
    ordered = sorted(members, key=lambda member: member.checkpoint)
    settings = decode.keyed("batch_images")
    return digest("predictions", revision("decode"), ordered, data, split, settings)


def outside_key(data: str, split: Split, captions: Mapping[str, str]) -> str:
    """Return the key of captions that came from someone's file."""
    return digest("outside", data, split, captions)


def scores_key(predictions: str, max_refs: int | None) -> str:
    """Return the key of the official scores. Any other metric derives its own key from it."""
    return digest("scores", revision("score"), predictions, max_refs)


def training_key(data: str, images: int | None) -> str:
    """Return the key of the captions of a dataset's first so many training images, or of all."""
    return digest("training", data, images)


def run_id(scores: Mapping[Split, str]) -> str:
    return digest("run", scores)


# What names no precision is from the first release, which had only float32 on a CPU.
_UNRECORDED: Precision = "float32"


def key_in_precision(
    store: Store,
    kind: Kind,
    key: str,
    asked: PrecisionSetting,
    planned: Collection[str] = (),
    made_from: Collection[str] = (),
) -> str:
    """Return the key of a result in the precision that is asked for.

    `auto` has the plain key, and takes whatever the store has there. Any other precision has a key
    of its own, unless the plain one holds that precision, or is free and `made_from` checkpoints of
    it. `planned` has the keys that a job was given, which it keeps whatever the store gains.
    """
    if asked == "auto" or key in planned:
        return key
    own = digest(key, asked)
    if own in planned or store.folder(kind, own).exists() or resume_path(store, own).exists():
        return own
    found = precisions_of(store, kind, key)
    if not found and made_from:
        found = {asked}.union(*(precisions_of(store, "checkpoints", each) for each in made_from))
    return key if found == {asked} else own


def precisions_of(store: Store, kind: Kind, key: str) -> set[Precision]:
    """Return the precisions of an entry that is finished or begun. Weights add their features'."""
    if kind == "features":
        stored = features_precision(store, key)
        return {stored} if stored else set()
    if kind == "predictions" and is_stored(store, kind, key):
        return {load_predictions(store, key).precision or _UNRECORDED}
    if kind == "checkpoints" and is_stored(store, kind, key):
        recorded = Checkpoint.load(document_path(store, kind, key)).environment
        of_features = recorded.get("feature_precision", {}).values()
        return {recorded.get("precision") or _UNRECORDED, *of_features}
    if kind == "checkpoints" and resume_path(store, key).exists():
        progress = read_resume(resume_path(store, key), mmap=True)["progress"]
        return {progress.get("precision") or _UNRECORDED}
    return set()


def features_precision(store: Store, key: str) -> Precision | None:
    """Return the precision in which features were computed, or None if there are none."""
    first = min(store.folder("features", key).glob("*.safetensors"), default=None)
    if first is None:
        return None
    file, _ = open_tensors(first, FEATURES_FORMAT, "numpy")
    precision: Precision = tensor_header(file.metadata()).get("precision", _UNRECORDED)
    return precision
