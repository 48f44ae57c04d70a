"""What the doctor has found so far."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from bench.errors import cause
from bench.experiment.values import Projection

_NEEDED_FOR_PROJECTION = {"settings", "store", "data", "weights", "features", "models"}


class Problem(NamedTuple):
    check: str
    problem: str
    remedy: str


@dataclass
class Checkup:
    checks: list[str] = field(default_factory=list)
    """The names of the checks that were made, whether they passed or not."""
    problems: list[Problem] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why a check was not made, or only in part."""
    notes: list[str] = field(default_factory=list)
    """What is worth knowing, but stops nothing."""
    projection: Projection | None = None
    _outcomes: dict[tuple[str, str], bool] = field(default_factory=dict)

    @contextmanager
    def checking(self, check: str, remedy: str, about: str = "") -> Iterator[None]:
        """Make a check. An error inside the block becomes a problem, and is not raised."""
        if check not in self.checks:
            self.checks.append(check)
        try:
            yield
        except Exception as error:  # a user's model may raise anything
            problem = Problem(check, f"{about}: {cause(error)}" if about else cause(error), remedy)
            if problem not in self.problems:
                self.problems.append(problem)

    def once(self, check: str, subject: str, test: Callable[[], object], remedy: str) -> bool:
        """Call `test` unless this subject was checked before, and return whether it passed."""
        if (check, subject) not in self._outcomes:
            self._outcomes[check, subject] = False
            with self.checking(check, remedy):
                test()
                self._outcomes[check, subject] = True
        return self._outcomes[check, subject]

    def skip(self, check: str, why: str) -> None:
        self.skipped[check] = why

    @property
    def passed(self) -> list[str]:
        """The checks that were made in full and found nothing."""
        unsound = {problem.check for problem in self.problems} | set(self.skipped)
        return [check for check in self.checks if check not in unsound]

    @property
    def blocks_projection(self) -> bool:
        return any(problem.check in _NEEDED_FOR_PROJECTION for problem in self.problems)
