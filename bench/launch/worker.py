"""A worker process: `python -m bench.launch.worker FD`. It performs the jobs that come on FD."""

import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from bench import progress
from bench.launch import stopping
from bench.launch.allocator import keep_freed_memory
from bench.launch.device import release_memory
from bench.launch.job import perform


def _end_with_parent() -> None:
    """Standard input closes when the parent dies, however it dies."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets Ctrl-C too, and passes it on
    progress.silence(False, bars=True)
    ending = (stopping.Stopped, EOFError, ConnectionError)
    with stopping.on_signals(signal.SIGTERM), suppress(*ending), progress.collecting_notes(str):
        threading.Thread(target=_end_with_parent, daemon=True).start()
        parent = Connection(int(sys.argv[1]))
        resources = parent.recv()
        while True:
            failure = perform(parent.recv(), resources)
            release_memory()  # before the answer, on which the next job starts
            parent.send(failure)


if __name__ == "__main__":
    main()
