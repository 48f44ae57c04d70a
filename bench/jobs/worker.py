"""A worker process: `python -m bench.jobs.worker FD`. It performs the jobs that come on FD."""

import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from bench import progress, stopping
from bench.allocator import keep_freed_memory


def _end_with_parent() -> None:
    """Standard input closes when the parent dies, however it dies."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets Ctrl-C too, and passes it on
    progress.silence(False, bars=True)
    ending = (stopping.Stopped, EOFError, ConnectionError)
    with stopping.on_signals(signal.SIGTERM), suppress(*ending):
        threading.Thread(target=_end_with_parent, daemon=True).start()
        from bench.jobs.job import perform
        from bench.runs.runner import Runner

        parent = Connection(int(sys.argv[1]))
        with Runner(parent.recv()) as runner:
            while True:
                parent.send(perform(parent.recv(), runner))


if __name__ == "__main__":
    main()
