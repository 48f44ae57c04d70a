"""Errors that the command line prints as one message, without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class BenchError(Exception):
    """Work failed for a known cause, such as a diverged loss or a dead Java. Exit status 1."""


class UserError(BenchError):
    """The input or the settings are wrong. Exit status 2."""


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
