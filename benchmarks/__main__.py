"""`python -m benchmarks`, in the checkout."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from bench.config.settings import DataSettings, PassSettings
from bench.data.manifest import Dataset
from bench.data.prepare import prepare
from bench.errors import BenchError
from bench.launch.environment import environment
from bench.progress import say
from bench.reporting.columns import columns
from bench.store.workspace import Workspace
from benchmarks import beam, commands, extraction, paper_scale, reward, steps


class Name(StrEnum):
    BEAM = "beam"
    XE = "xe"
    REWARD = "reward"
    SCST = "scst"
    EXTRACTION = "extraction"
    MEMORY = "memory"
    START = "start"
    PAPER = "paper"


def main(
    names: Annotated[list[Name] | None, typer.Argument(help="Default: all but paper.")] = None,
    data: Annotated[str, typer.Option(help="Real captions and photos.")] = "data/flickr8k",
    photos: Annotated[
        Path | None, typer.Option(help="Extract this folder's JPEGs instead.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, max=100, help="Timed rounds, or steps.")] = 7,
    micro_batch: Annotated[int | None, typer.Option(min=1, help="For paper.")] = None,
    compile: Annotated[bool, typer.Option(help="For paper.")] = False,
    activation_checkpointing: Annotated[bool, typer.Option(help="For paper.")] = False,
) -> None:
    """Run ours and a peer in turn, and print times, FLOPs, peak memory and their ratio."""
    workspace = Workspace.open()
    passes = PassSettings(
        micro_batch=micro_batch, compile=compile, activation_checkpointing=activation_checkpointing
    )

    @cache
    def dataset() -> Dataset:
        return prepare(DataSettings(path=data), workspace.store)

    def files() -> list[Path]:
        if not (found := sorted(photos.glob("*.jpg")) if photos else dataset().photos):
            raise BenchError(f"{photos} has no .jpg files.")
        return found

    measures: dict[Name, Callable[[], Iterator[dict[str, Any]]]] = {
        Name.BEAM: lambda: beam.measure(rounds),
        Name.XE: lambda: steps.xe(dataset(), rounds),
        Name.REWARD: lambda: reward.measure(dataset(), rounds),
        Name.SCST: lambda: steps.scst(dataset(), rounds),
        Name.EXTRACTION: lambda: extraction.measure(files(), rounds),
        Name.MEMORY: commands.memory,
        Name.START: lambda: commands.start_up(workspace.root, rounds),
        Name.PAPER: lambda: paper_scale.measure(dataset(), rounds, passes),
    }
    device, threads = environment()["device"], torch.get_num_threads()
    print(f"{device}, {threads} threads, torch {torch.__version__}, data {data}", flush=True)
    rows = []
    for name in names or [name for name in Name if name != Name.PAPER]:
        for row in measures[name]():
            say("  ".join(map(str, row.values())))
            rows.append(row)
    print(columns(sorted(rows, key=len, reverse=True)))


if __name__ == "__main__":
    try:
        typer.run(main)
    except BenchError as error:
        raise SystemExit(f"Error: {error}") from None
