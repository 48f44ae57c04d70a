"""`bench score` beside pycocoevalcap, on references against which one system has been scored."""

import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import isclose
from pathlib import Path
from typing import Any, NamedTuple

from bench.data.manifest import Dataset
from bench.errors import BenchError
from benchmarks.measuring import Cost, row

IMAGES = 5000
MOST_ROUNDS = 3
"""pycocoevalcap takes up to a minute for each."""


class Outcome(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def measure(dataset: Dataset, rounds: int) -> Iterator[dict[str, Any]]:
    """Time both as whole commands. Each round scores a system that neither has seen."""
    references = dataset.references(dataset.captioned_rows("train")[:IMAGES])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        truth = _write(folder / "references.json", references)
        first = _write(folder / "first.json", _system(references, "first"))
        _run(["bench", "score", first, "--refs", truth], folder)

        for option in ("--meteor", "--no-meteor"):
            ours = []
            theirs = []
            for number in range(min(rounds, MOST_ROUNDS)):
                system = _write(folder / "next.json", _system(references, f"{option} {number}"))
                ours.append(
                    _run(["bench", "score", system, "--refs", truth, "--json", option], folder)
                )
                theirs.append(_run(["benchmarks.official_scoring", system, truth, option], folder))
                _check_same_cider(ours[-1], theirs[-1])
            work = f"Scoring a second system, {len(references):,} images, {option}"
            yield row(work, _cost(ours), _cost(theirs))


def ranking(dataset: Dataset, rounds: int) -> Iterator[dict[str, Any]]:
    """Time `bench compare` on ten systems, beside two."""
    references = dataset.references(dataset.captioned_rows("train")[:IMAGES])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options = ["--refs", _write(folder / "references.json", references), "--no-meteor"]
        systems = [_write(folder / f"{n}.json", _system(references, str(n))) for n in range(10)]
        _run(["bench", "score", systems[0], *options], folder)
        ten = []
        two = []
        for _ in range(min(rounds, MOST_ROUNDS)):
            ten.append(_run(["bench", "compare", *systems, *options], folder))
            two.append(_run(["bench", "compare", *systems[:2], *options], folder))
        work = f"Ranking ten systems, over comparing two, {len(references):,} images"
        yield row(work, _cost(ten), _cost(two), inverse=True)


def _system(references: Sequence[Sequence[str]], seed: str) -> list[list[str]]:
    """Return captions that start as one of their image's references, and end as another image's."""
    rng = random.Random(seed)
    captions = []
    for of_image in references:
        start = rng.choice(of_image).split()[:5]
        end = rng.choice(rng.choice(references)).split()[-5:]
        captions.append([" ".join(start + end)])
    return captions


def _write(path: Path, captions: Sequence[Sequence[str]]) -> str:
    items = []
    for image, texts in enumerate(captions):
        items += [{"image_id": image, "caption": text} for text in texts]
    path.write_text(json.dumps(items))
    return str(path)


def _run(arguments: Sequence[str], folder: Path) -> Outcome:
    """Run a module with its caches in `folder`. Its memory, with Java's, is read every 0.1 s."""
    import psutil  # the GPU check's bare environment lacks it

    environment = os.environ | {"XDG_CACHE_HOME": str(folder)}
    peak = 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        command = [sys.executable, "-m", *arguments]
        process = psutil.Popen(command, stdout=output, stderr=log, env=environment)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
                process.wait(0.1)
        seconds = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        if process.returncode:
            raise BenchError(f"{arguments[0]} failed: {log.read()}")
        return Outcome(seconds, peak, output.read())


def _check_same_cider(ours: Outcome, theirs: Outcome) -> None:
    own = json.loads(ours.output)["scores"]["CIDEr"]
    official = float(theirs.output.splitlines()[-1])
    if not isclose(own, official, abs_tol=1e-6):
        raise BenchError(f"The two did not do the same work: CIDEr is {own} and {official}.")


def _cost(outcomes: Sequence[Outcome]) -> Cost:
    seconds = [outcome.seconds for outcome in outcomes]
    return Cost(seconds, 0, max(outcome.peak_bytes for outcome in outcomes))
