"""Work that can be sent to another process, and the launchers that take it there."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from bench.errors import BenchError, UserError, cause, first_few
from bench.progress import say

JobKind = Literal["features", "runs", "trials"]
"""Features take the whole of this machine in turn. On a cluster, only runs get several ranks."""


@dataclass(frozen=True)
class Job:
    """Work that leaves its results in the store, and goes on where an interruption stopped it."""

    label: str
    key: str
    """The same for the same work, in whichever command asks for it."""
    steps: Sequence[Callable[[Any], object]]
    """Each is called in turn with the resources of its process. They must pickle."""


class Failure(NamedTuple):
    cause: str
    users_mistake: bool = False


class Launcher(Protocol):
    is_local: bool
    slots: int
    """How many runs it trains at a time."""
    search_workers: int

    def launch(
        self, jobs: Sequence[Job], kind: JobKind, apart: bool = ...
    ) -> Iterator[tuple[int, Failure | None]]:
        """Perform the jobs, and yield each one's place and outcome as it ends.

        With `apart`, even a single job gets another process, so that its death is not ours.
        """

    def close(self) -> None: ...


def perform(job: Job, resources: object) -> Failure | None:
    """Do a job in this process. Return its failure instead of raising, so that others go on."""
    try:
        for step in job.steps:
            step(resources)
    except Exception as error:
        if not isinstance(error, BenchError | OSError):  # a bug, whose traceback is of use
            say(traceback.format_exc())
        return Failure(cause(error), isinstance(error, UserError))
    return None


def raise_failures(failures: Iterable[Failure]) -> None:
    """End a command whose jobs failed with one error that names their causes."""
    distinct = list(dict.fromkeys(failures))
    if not distinct:
        return
    error = UserError if all(failure.users_mistake for failure in distinct) else BenchError
    causes = first_few([failure.cause for failure in distinct], 3)
    raise error(f"{causes}\nWhatever did not depend on this is done and kept.")
