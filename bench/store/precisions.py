"""The precision in which a stored result was computed, and the key of one that is asked for."""

from collections.abc import Collection

from bench.config.settings import Precision, PrecisionSetting
from bench.store.formats import tensor_header
from bench.store.keys import digest
from bench.store.records import Checkpoint, document_path, is_stored, load_predictions, resume_path
from bench.store.store import Kind, Store
from bench.store.tensors import FEATURES_FORMAT, open_tensors, read_resume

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
