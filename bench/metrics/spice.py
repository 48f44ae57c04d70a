"""SPICE: pycocoevalcap's jar, with a CoreNLP and a Java that the user has set up.

Its own wrapper downloads into site-packages without a checksum. The jar needs Java's JavaScript
engine, which Java 15 removed, so the Java of the other metrics cannot run it.
"""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench.config.settings import SpiceSettings
from bench.data.java import JAVA_OPTIONS, jar, java_environment
from bench.errors import BenchError, UserError
from bench.metrics.registry import METRICS, Metric, References
from bench.store.keys import digest

JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
TIMEOUT_SECONDS = 600.0
"""And one second more for each sentence."""


def check_java(java: str) -> None:
    try:
        said = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=60).stderr
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"SPICE's Java, {java}, does not start: {error}") from error
    version = re.search(r'version "(?:1\.)?([0-9]+)', said)
    if not version or not 8 <= int(version[1]) <= 14:
        raise UserError(f"SPICE needs Java 11 (8 to 14 will do), but {java} says: {said:.200}")


@METRICS.register_module("SPICE")
class Spice(Metric):
    needs_setup = True
    position = 5
    signature = "spice:1.0"

    def __init__(self, settings: SpiceSettings) -> None:
        self._java = str(Path(settings.java).expanduser())
        self._jars = [Path(settings.corenlp, name).expanduser().absolute() for name in JARS]
        for path in self._jars:
            if not path.is_file():
                raise UserError(f"SPICE needs {path}. `bench setup-spice` downloads it.")
        check_java(self._java)
        self._tried = False

    def check(self) -> None:
        """Score one sentence against itself, to learn of a broken set-up before any training."""
        if self._tried:
            return
        sentence = "a red dog runs on the grass"
        (found,) = self.per_image([sentence], [[sentence]])
        if found < 0.9999:
            raise BenchError(f"SPICE gave {100 * found:.1f} for a caption equal to its reference.")
        self._tried = True

    def key(self, official_key: str) -> str:
        return digest("spice", official_key)

    def per_image(self, candidates: Sequence[str], references: References) -> list[float]:
        items = []
        for number, (candidate, texts) in enumerate(zip(candidates, references, strict=True)):
            items.append({"image_id": number, "test": candidate, "refs": list(texts)})
        sentences = len(items) + sum(map(len, references))

        with tempfile.TemporaryDirectory() as folder:
            request = Path(folder, "in.json")
            answer = Path(folder, "out.json")
            request.write_text(json.dumps(items))
            self._run(request, answer, TIMEOUT_SECONDS + sentences)
            try:
                scored = json.loads(answer.read_bytes())
                scores = {item["image_id"]: item["scores"]["All"]["f"] for item in scored}
                return [float(scores[number]) for number in range(len(items))]
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise BenchError(f"SPICE did not score every image: {error!r}") from error

    def _run(self, request: Path, answer: Path, timeout: float) -> None:
        # The jar's manifest names its other libraries. Without `-cache`, it writes nothing else.
        path = os.pathsep.join([*map(str, self._jars), jar("spice/spice-1.0.jar")])
        command = [self._java, *JAVA_OPTIONS, "-Xmx8G", "-cp", path, "edu.anu.spice.SpiceScorer"]
        command += [str(request), "-out", str(answer), "-subset", "-silent"]
        try:
            done = subprocess.run(
                command, capture_output=True, timeout=timeout, env=java_environment()
            )
        except subprocess.TimeoutExpired:
            raise BenchError(f"SPICE did not finish in {timeout:.0f} s.") from None
        if done.returncode:
            message = done.stderr.decode(errors="replace").strip()[-800:]
            raise BenchError(f"SPICE failed. Java said: {message}")
