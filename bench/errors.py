"""Errors that the command line prints as one message, without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path


class BenchError(Exception):
    """Work failed for a known cause, such as a diverged loss or a dead Java. Exit status 1."""


class UserError(BenchError):
    """The input or the settings are wrong. Exit status 2."""


class DamagedError(UserError):
    """A stored file cannot be read. The message ends with what to do about it."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path} is damaged: {self.reason}. {self.remedy()}"

    def remedy(self) -> str:
        if self.path.parent.parent.name in ("runs", "checkpoints", "predictions", "scores"):
            return (
                "`bench runs` lists the runs that this affects, and `bench runs --remove RUN` "
                "clears it away. The command that made the run then repeats only what was lost."
            )
        return "Delete it, and repeat the command that made it."


class NewerVersionError(DamagedError):
    """A stored file is whole, but a later captionbench wrote it."""

    def __str__(self) -> str:
        return f"{self.path} is of a newer captionbench: {self.reason}. Upgrade captionbench."


def cause(error: BaseException) -> str:
    """One line on why work failed."""
    known = isinstance(error, BenchError | OSError)
    return " ".join((str(error) if known else f"{type(error).__name__}: {error}").split())


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """An error for a wrong name, with the nearest valid one or else all of them."""
    names = sorted(set(known))
    nearest = get_close_matches(name, names, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Known: {', '.join(names) or 'none'}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")


def first_few(items: Sequence[str], limit: int = 5) -> str:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more
