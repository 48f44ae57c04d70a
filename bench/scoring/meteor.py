"""pycocoevalcap's METEOR 1.5 jar, in a process that we own.

Its own wrapper hangs when Java dies. Start-up takes about ten seconds, so one process serves a
whole command.
"""

import contextlib
import queue
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from typing import IO, NamedTuple, cast

from bench.errors import BenchError
from bench.java import jar, java_command, java_environment
from bench.progress import progress_bar

TIMEOUT_SECONDS = 300.0
"""For any one answer, the first of which waits for the paraphrase table to load."""


class MeteorScores(NamedTuple):
    corpus: float
    per_image: list[float]
    statistics: list[list[float]]
    """Each image's match counts. The corpus score is computed from their sum."""


class Meteor:
    def __init__(self) -> None:
        options = ("-", "-", "-stdio", "-l", "en", "-norm")
        command = java_command("-Xmx2G", "-jar", jar("meteor/meteor-1.5.jar"), *options)
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                env=java_environment(),
            )
        except OSError as error:
            self._errors.close()
            raise BenchError(f"Cannot start Java for METEOR: {error}") from error
        self._answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def score(self, candidates: Sequence[str], references: Sequence[Sequence[str]]) -> MeteorScores:
        """Both must be tokenized, which also breaks up the protocol's separator, `|||`."""
        pairs = zip(candidates, references, strict=True)
        requests = [" ||| ".join(["SCORE", *texts, candidate]) for candidate, texts in pairs]
        statistics = self._ask(requests, len(requests))
        joined = (" ".join(map(str, counts)) for counts in statistics)
        *each, corpus = self._ask([" ||| ".join(["EVAL", *joined])], len(requests) + 1)
        return MeteorScores(corpus[0], [score for (score,) in each], statistics)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            cast(IO[bytes], self._process.stdin).close()
        self._errors.close()

    def _ask(self, requests: list[str], answers: int) -> list[list[float]]:
        # From a thread, because writing to a Java that hangs would block past any timeout.
        threading.Thread(target=self._write, args=(requests,), daemon=True).start()
        found = []
        with progress_bar("METEOR", answers, "image") as bar:
            for _ in range(answers):
                found.append(self._answer())
                bar.update()
        return found

    def _answer(self) -> list[float]:
        try:
            line = self._answers.get(timeout=TIMEOUT_SECONDS)
        except queue.Empty:
            raise self._failure(f"gave no answer in {TIMEOUT_SECONDS:.0f} s") from None
        if line is None:
            raise self._failure("stopped")
        try:
            return [float(number) for number in line.split(b" ")]
        except ValueError:
            raise self._failure(f"answered {line[:200]!r}") from None

    def _failure(self, what: str) -> BenchError:
        self._process.kill()
        self._process.wait()
        self._errors.seek(0)
        message = self._errors.read().decode(errors="replace").strip()[-800:]
        return BenchError(f"METEOR {what}. Java said: {message or 'nothing'}")

    def _write(self, requests: list[str]) -> None:
        pipe = cast(IO[bytes], self._process.stdin)
        with contextlib.suppress(OSError, ValueError):  # `_answer` reports a dead Java
            pipe.writelines(f"{request}\n".encode() for request in requests)
            pipe.flush()

    def _read(self) -> None:
        with cast(IO[bytes], self._process.stdout) as pipe:
            for line in pipe:
                self._answers.put(line.strip())
        self._answers.put(None)
