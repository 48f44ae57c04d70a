"""Live curves: what a logger is told while a phase trains, and the one for TensorBoard."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.errors import cause
from bench.progress import warn
from bench.workspace.plugins import Plugins


@dataclass(frozen=True)
class LoggedPhase:
    """The phase of a run that a logger is made for."""

    run: str
    model: str
    phase: str
    settings: Mapping[str, Any]
    """By dotted name."""
    folder: Path
    """A folder of this phase's own, for whatever files a logger writes."""
    first_step: int = 1
    """Above 1 in a resumed phase. Steps from here on that were logged earlier are taken again."""


class Logger:
    """Is told of one phase's steps. Each file in a workspace's `loggers/` folder may derive one."""

    def __init__(self, phase: LoggedPhase) -> None:
        self.phase = phase

    def log(self, step: int, values: Mapping[str, float]) -> None:
        """Take the figures of a training step, or those of the validation after it."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `log`.")

    def flush(self) -> None:
        """Write out all that it holds. The phase is about to save, and may resume from here."""

    def close(self) -> None:
        """End, whether the phase has finished or stopped."""


LOGGERS = Plugins("logger", Logger, "bench.training", "loggers")


class TensorBoard(Logger):
    def __init__(self, phase: LoggedPhase) -> None:
        from torch.utils.tensorboard import SummaryWriter

        super().__init__(phase)
        # `purge_step` hides the steps that a killed run had logged but not saved.
        self._writer = SummaryWriter(str(phase.folder), purge_step=phase.first_step, flush_secs=10)

    def log(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(f"{self.phase.phase}/{name}", value, step)

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class Loggers:
    """Several loggers as one. Any that fails is named and dropped, and training goes on."""

    def __init__(self, loggers: Sequence[Logger] = ()) -> None:
        self._loggers = list(loggers)

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self._tell_each(lambda logger: logger.log(step, dict(values)))

    def flush(self) -> None:
        self._tell_each(lambda logger: logger.flush())

    def close(self) -> None:
        self._tell_each(lambda logger: logger.close())

    def _tell_each(self, tell: Callable[[Logger], None]) -> None:
        for logger in list(self._loggers):
            try:
                tell(logger)
            except _FAILURES as error:
                _warn(type(logger).__name__, error)
                self._loggers.remove(logger)


_FAILURES = (Exception, SystemExit)  # some tracking clients exit when nobody is logged in


def open_loggers(phase: LoggedPhase, workspace: Path, tensorboard: bool) -> Loggers:
    """Start TensorBoard's logger if it is wanted, and those of the workspace."""
    classes: list[type[Logger]] = []
    for file in LOGGERS.files(workspace):
        try:
            classes += LOGGERS.classes_in(file)
        except _FAILURES as error:
            _warn(f"in loggers/{file.name}", error)
    if not tensorboard:
        classes.remove(TensorBoard)
    loggers = []
    for logger_class in classes:
        try:
            phase.folder.mkdir(parents=True, exist_ok=True)
            # The folder ignores itself, since a workspace's .gitignore need not know of it.
            (phase.folder / ".gitignore").write_text("*\n")
            loggers.append(logger_class(phase))
        except _FAILURES as error:
            _warn(logger_class.__name__, error)
    return Loggers(loggers)


def _warn(name: str, error: BaseException) -> None:
    warn(f"The logger {name} failed, and this phase goes on without it: {cause(error)}")
