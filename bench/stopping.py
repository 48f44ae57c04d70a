"""Stopping on Ctrl-C or on a cluster's signal, at a point from which work can go on."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


class Stopped(BaseException):
    """Not an `Exception`, so that nothing takes it for a failure of the work."""


@dataclass
class _State:
    received: list[int] = field(default_factory=list)
    deferring: bool = False


_state = _State()


@contextmanager
def on_signals(*numbers: int) -> Iterator[list[int]]:
    """Turn these signals into `Stopped`. The list holds those that came."""
    previous = {number: signal.signal(number, _handle) for number in numbers}
    try:
        yield _state.received
    finally:
        _state.received = []
        for number, handler in previous.items():
            signal.signal(number, handler)


def _handle(number: int, frame: object) -> None:
    """Slurm sends several signals at once, so only a second Ctrl-C cuts the saving short."""
    repeated = bool(_state.received)
    _state.received.append(number)
    if number == signal.SIGINT if repeated else not _state.deferring:
        raise Stopped


def requested() -> bool:
    return bool(_state.received)


@contextmanager
def deferred(defer: bool = True) -> Iterator[None]:
    """A signal is only noted, until the block asks `requested` or ends. `False` undoes that."""
    before, _state.deferring = _state.deferring, defer
    try:
        if requested() and not defer:
            raise Stopped
        yield
    finally:
        _state.deferring = before
    if requested() and not before:
        raise Stopped
