"""Real processes that start in an instant: they are forked from one that has imported torch."""

import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
from pathlib import Path

from bench.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "bench.api.training",
        "bench.tuning.winner",
        "torch._dynamo",
        "transformers.models.detr.modeling_detr",
    ]
)


class Process:
    """Runs `function(*arguments)` in `folder`, in a process group of its own."""

    def __init__(self, folder, function, *arguments, environment=None):
        self._log = Path(folder, f"{id(self)}.log")
        self._log.write_text("")
        start = (folder, self._log, environment or {}, function, arguments)
        self.process = _CONTEXT.Process(target=_start, args=start)
        self.process.start()

    @property
    def log(self):
        return self._log.read_text()

    def wait(self, seconds=240):
        self.process.join(seconds)
        if self.process.is_alive():
            os.killpg(self.process.pid, signal.SIGKILL)
            raise TimeoutError(self.log)
        return self.process.exitcode


def _start(folder, log, environment, function, arguments):
    os.setsid()
    os.chdir(folder)
    os.environ.update(environment)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    function(*arguments)


def command(*arguments):
    sys.argv = ["bench", *map(str, arguments)]
    main()


def doomed_command(target, call, delay, *arguments):
    """SIGKILL comes `delay` seconds after that call of `target`, such as "module:Class.method"."""
    from bench.training import loop

    path, _, name = target.rpartition(".")
    owner, calls = pkgutil.resolve_name(path), iter(range(1, 10**9))
    original = getattr(owner, name)

    def wrapper(*args, **kwargs):
        if next(calls) == call:
            timer = threading.Timer(delay, os.killpg, (0, signal.SIGKILL))
            timer.start()
            if not delay:
                timer.join()
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)
    loop.SAVE_EVERY_SECONDS = 0.05  # so that there are states from the middle of an epoch
    command(*arguments)


def stored_weights(workspace):
    return {f.parent.name: f.read_bytes() for f in workspace.glob(".store/checkpoints/*/weights*")}
