"""Work that can be sent to another process. A job leaves its results in the store."""

import traceback
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, Self

from bench.config.settings import RunSettings, Split
from bench.errors import BenchError, UserError, cause
from bench.progress import say
from bench.runs.fitting import fit
from bench.runs.plan import Plan
from bench.runs.runner import Runner
from bench.runs.spec import Spec
from bench.storage.keys import digest

Kind = Literal["features", "runs", "trials"]
"""Features take the whole of this machine in turn. On a cluster, only runs get several ranks."""


class Job(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def key(self) -> str:
        """The same for the same work, in whichever command asks for it."""

    def run(self, runner: Runner) -> None:
        """Running it again, after any interruption, goes on where it stopped."""


class Failure(NamedTuple):
    cause: str
    users_mistake: bool = False


def perform(job: Job, runner: Runner) -> Failure | None:
    try:
        job.run(runner)
    except Exception as error:
        if not isinstance(error, BenchError | OSError):
            say(traceback.format_exc())
        return Failure(cause(error), isinstance(error, UserError))
    return None


class Request(NamedTuple):
    """A plan as plain values, since a workspace's own model classes cannot be pickled."""

    id: str
    model: str
    profile: str
    settings: RunSettings
    departures: list[str]
    notes: list[str]

    @classmethod
    def of(cls, plan: Plan) -> Self:
        spec = plan.spec
        return cls(plan.id, spec.model, spec.profile, spec.settings, spec.departures, spec.notes)

    def plan(self, runner: Runner) -> Plan:
        own = runner.models.settings(self.model, self.settings.model)
        spec = Spec(self.model, self.profile, self.settings, own, self.departures, self.notes)
        if (plan := runner.plan(spec)).id != self.id:
            raise BenchError("Its data, weights or code have changed since the job was planned.")
        return plan


@dataclass(frozen=True)
class Extraction:
    request: Request
    splits: tuple[Split, ...]

    @property
    def label(self) -> str:
        return f"features of {self.request.model}"

    @property
    def key(self) -> str:
        return digest("extraction", self.request.id, self.splits)

    def run(self, runner: Runner) -> None:
        plan = self.request.plan(runner)
        plan.sources.ensure(plan.dataset, plan.rows(self.splits))


@dataclass(frozen=True)
class Captioning:
    """Train what is not trained, then decode the splits. Several runs form an ensemble."""

    requests: tuple[Request, ...]
    splits: tuple[Split, ...]

    @property
    def label(self) -> str:
        ids = "+".join(request.id[:8] for request in self.requests)
        return f"{self.requests[0].model} {ids}"

    @property
    def key(self) -> str:
        return digest("captioning", [request.id for request in self.requests], self.splits)

    def run(self, runner: Runner) -> None:
        runs = [fit(request.plan(runner), runner.models) for request in self.requests]
        for split in self.splits:
            runner.evaluation(runs, split).predict()
