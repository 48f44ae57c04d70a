"""Making an entry of the store on all ranks of a run at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from bench.launch import ranks
from bench.store.store import Kind, Store


@contextmanager
def making_together(
    store: Store, kind: Kind, key: str, is_made: Callable[[], bool]
) -> Iterator[bool]:
    """Yield whether an entry is still to be made. Every rank gets the leading rank's answer.

    The leading rank holds the entry's lock meanwhile, and is the one that must save it. No rank
    leaves the block before that is done.
    """
    needs_lock = ranks.leading() and not is_made()
    with store.lock(kind, key) if needs_lock else nullcontext():
        answers = ranks.gathered(is_made())
        yield not answers[0]
    ranks.gathered(None)
