"""Making an entry of the store on all ranks of a run at once."""

from collections.abc import Callable
from contextlib import nullcontext

from bench import ranks
from bench.runs.records import document_path
from bench.storage.files import Document
from bench.storage.store import Kind, Store


def once_together(store: Store, kind: Kind, key: str, make: Callable[[], Document]) -> None:
    """The leading rank holds the lock, sees whether there is work, and saves the result."""
    path, leading = document_path(store, kind, key), ranks.leading()
    with store.lock(kind, key) if leading and not path.exists() else nullcontext():
        if not ranks.gathered(path.exists())[0]:
            document = make()
            if leading:
                document.save(path)
    ranks.gathered(None)
