"""Messages and progress bars, on standard error. Standard output is for results."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

from tqdm import tqdm

_shown = {"messages": True, "bars": True}


class _Collector(NamedTuple):
    notes: list[str]
    word: Callable[[Any], str]


_collectors: ContextVar[tuple[_Collector, ...]] = ContextVar("collectors", default=())


def silence(everything: bool, bars: bool = False) -> None:
    """For a process that shares its terminal with others."""
    _shown.update(messages=not everything, bars=not (everything or bars))


def say(message: str) -> None:
    if _shown["messages"]:
        tqdm.write(f"{message}\n", file=sys.stderr, end="")  # one write, or lines would mix


def note(message: str) -> None:
    """Say something about a result, once in a command. The result's `notes` have it too."""
    collectors = _collectors.get()
    if not collectors or message not in collectors[0].notes:
        say(message)
    for notes, _ in collectors:
        if message not in notes:
            notes.append(message)


def note_fact(fact: object) -> None:
    """Note a typed fact, in the words that the command which is running gives it."""
    for collector in _collectors.get()[-1:]:
        note(collector.word(fact))


def warn(message: str) -> None:
    """Note a trouble that changes no number. One that does is a `Doubt`."""
    note(f"Warning: {message}")


@contextmanager
def collecting_notes(word: Callable[[Any], str]) -> Iterator[list[str]]:
    """Yield a list that gains every note which is made inside the block."""
    notes: list[str] = []
    token = _collectors.set((*_collectors.get(), _Collector(notes, word)))
    try:
        yield notes
    finally:
        _collectors.reset(token)


def notes_so_far() -> list[str]:
    """Return what the innermost `collecting_notes` has."""
    return list(_collectors.get()[-1].notes) if _collectors.get() else []


def progress_bar(label: str, total: int, unit: str, done: int = 0) -> "tqdm[NoReturn]":
    """A bar with the time left. In a log file it writes a line every half minute."""
    terminal = sys.stderr.isatty()
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=unit,
        unit_scale=unit == "B",
        file=sys.stderr,
        disable=not _shown["bars"],
        leave=False,
        smoothing=0.02,
        dynamic_ncols=terminal,
        delay=1 if terminal else 30,
        mininterval=0.2 if terminal else 30,
        maxinterval=60,
    )


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
