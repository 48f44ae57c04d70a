"""Whole commands: how soon they answer, and how their memory grows with the dataset (Linux)."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from bench.workspace.scaffold import create_workspace
from benchmarks.measuring import process_bytes, timed

BENCH = (sys.executable, "-m", "bench")
SIZES = (600, 6000)
# Cheap to compute, yet the larger set's features are 220 MB: holding on to them would show.
_RUN = ("rfnet", "--set=cnns.networks=[[resnet50.a1_in1k, 96]]", "--set=xe.epochs=1")


def start_up(workspace: Path, rounds: int) -> Iterator[dict[str, Any]]:
    def run(argument: str) -> str:
        options: Any = {"cwd": workspace, "check": True, "capture_output": True, "text": True}
        return str(subprocess.run([*BENCH, argument], **options).stdout)

    listed = len(run("runs").splitlines()) - 1
    for argument, name in (("--help", "--help"), ("runs", f"runs, with {listed} lines")):
        seconds = [timed(lambda _, a=argument: run(a), n) for n in range(rounds)]  # type: ignore[misc]
        yield {"work": f"bench {name}", "ours": f"{median(seconds):.2f} s"}


def memory() -> Iterator[dict[str, Any]]:
    """`bench features`, then `bench train` with an epoch of XE and of SCST, on demo scenes."""
    with tempfile.TemporaryDirectory() as folder:
        create_workspace(Path(folder))
        for command in ("features", "train"):
            small, large = (
                _peak([command, *_RUN, f"--set=data.demo_images=[{size}, 50, 50]"], folder)
                for size in SIZES
            )
            yield {
                "work": f"Memory of bench {command}, {SIZES[1]:,} and {SIZES[0]} images",
                "ours": f"{large / 1e6:,.0f} MB",
                "beside": f"{small / 1e6:,.0f} MB",
                "ratio": f"{large / small:.2f}",
            }


def _peak(arguments: Sequence[str], folder: str) -> int:
    """Of the process's own pages, so without mapped files. It is sampled every 20 ms."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([*BENCH, *arguments], cwd=folder, stdout=log, stderr=log)
        peak = 0
        while process.poll() is None:
            peak = max(peak, process_bytes("RssAnon", process.pid))
            time.sleep(0.02)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
    return peak
