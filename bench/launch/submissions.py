"""Notes of the jobs that were sent to Slurm, so that a repeated command sends none twice."""

import json
import uuid
from pathlib import Path

from filelock import Timeout

from bench.store.files import write_text
from bench.store.store import Store


class Submissions:
    """One command's access to the notes. It holds a lock that shows the command to be alive."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._command = uuid.uuid4().hex
        self._alive = store.file_lock(f"command-{self._command}")
        self._alive.acquire()

    def record(self, key: str, slurm_id: str) -> None:
        write_text(self._path(key), json.dumps({"job": slurm_id, "command": self._command}))

    def slurm_id(self, key: str) -> str | None:
        """Return the job that was last sent for this work."""
        path = self._path(key)
        return str(json.loads(path.read_text())["job"]) if path.exists() else None

    def take_over(self, key: str) -> bool:
        """Make a job ours to cancel, unless the command that sent it is still waiting for it."""
        note = json.loads(self._path(key).read_text())
        try:
            with self._store.file_lock(f"command-{note['command']}").acquire(blocking=False):
                self.record(key, note["job"])
        except Timeout:
            return False
        return True

    def close(self) -> None:
        self._alive.release()

    def _path(self, key: str) -> Path:
        return self._store.scratch("slurm") / "submitted" / key
