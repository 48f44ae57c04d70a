"""Messages and progress bars, on standard error. Standard output is for results."""

import sys
from typing import NoReturn

from tqdm import tqdm

_shown = {"messages": True, "bars": True}


def silence(everything: bool, bars: bool = False) -> None:
    """For a process that shares its terminal with others."""
    _shown.update(messages=not everything, bars=not (everything or bars))


def say(message: str) -> None:
    if _shown["messages"]:
        tqdm.write(f"{message}\n", file=sys.stderr, end="")  # one write, or lines would mix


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
