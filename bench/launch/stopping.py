"""Stopping on Ctrl-C or on a cluster's signal, at a point from which work can go on."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


class Stopped(BaseException):
    """A signal asked the work to stop.

    It is not an `Exception`, so that nothing takes it for a failure of the work.
    """


@dataclass
class _State:
    received: list[int] = field(default_factory=list)
    deferring: bool = False


# Signal handlers belong to the whole process, so their state does too.
_state = _State()


@contextmanager
def on_signals(*numbers: int) -> Iterator[list[int]]:
    """Turn these signals into `Stopped`, and yield the list that collects those that arrive."""
    previous_handlers = {}
    for number in numbers:
        previous_handlers[number] = signal.signal(number, _handle)
    try:
        yield _state.received
    finally:
        _state.received = []
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _handle(number: int, frame: object) -> None:
    """Note a signal, and raise `Stopped` if the work should end at once."""
    is_first = not _state.received
    _state.received.append(number)

    if is_first and not _state.deferring:
        raise Stopped
    # Slurm sends several signals at once, so of the later ones only Ctrl-C cuts the saving short.
    if not is_first and number == signal.SIGINT:
        raise Stopped


def requested() -> bool:
    """Return whether a signal has asked the work to stop."""
    return bool(_state.received)


@contextmanager
def deferred(defer: bool = True) -> Iterator[None]:
    """Put off `Stopped` until the block ends. The block may ask `requested` and end early.

    Inside such a block, `deferred(False)` marks a stretch that may be stopped at once again.
    """
    was_deferring = _state.deferring
    _state.deferring = defer
    try:
        if requested() and not defer:
            raise Stopped
        yield
    finally:
        _state.deferring = was_deferring
    if requested() and not was_deferring:
        raise Stopped
