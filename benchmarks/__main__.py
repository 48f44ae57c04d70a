"""`python -m benchmarks`, in the checkout."""

import tempfile
from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from bench.config.settings import (
    DataSettings,
    DetectorSettings,
    PassSettings,
    PrecisionSetting,
    VitSettings,
)
from bench.data.manifest import Dataset
from bench.errors import BenchError
from bench.launch.device import choose_precision, default_device
from bench.launch.environment import environment
from bench.progress import say
from bench.reporting.layout import columns
from bench.store.workspace import Workspace
from benchmarks import beam, commands, extraction, narrow, paper_scale, reward, scoring, steps
from benchmarks.generated import generated_dataset, random_detector

GENERATED = "generated"


class Name(StrEnum):
    BEAM = "beam"
    XE = "xe"
    NARROW = "narrow"
    REWARD = "reward"
    SCST = "scst"
    EXTRACTION = "extraction"
    SCORING = "scoring"
    RANKING = "ranking"
    MEMORY = "memory"
    START = "start"
    PAPER = "paper"


def main(
    names: Annotated[list[Name] | None, typer.Argument(help="Default: all but paper.")] = None,
    data: Annotated[
        str, typer.Option(help="Real captions and photos, or `generated` with random weights.")
    ] = "data/flickr8k",
    photos: Annotated[
        Path | None, typer.Option(help="Extract this folder's JPEGs instead.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, max=100, help="Timed rounds, or steps.")] = 7,
    precision: Annotated[PrecisionSetting, typer.Option(help="Ours.")] = "auto",
    micro_batch: Annotated[int | None, typer.Option(min=1, help="For paper.")] = None,
    compile: Annotated[bool, typer.Option(help="For paper.")] = False,
    activation_checkpointing: Annotated[bool, typer.Option(help="For paper.")] = False,
) -> None:
    """Run ours and a peer in turn, and print times, FLOPs, peak memory and their ratio."""
    scratch = tempfile.TemporaryDirectory()  # it is removed when the program ends
    chosen = choose_precision(precision, default_device())
    passes = PassSettings(
        precision=chosen,
        micro_batch=micro_batch,
        compile=compile,
        activation_checkpointing=activation_checkpointing,
    )

    @cache
    def dataset() -> Dataset:
        if data == GENERATED:
            return generated_dataset(Path(scratch.name))
        from bench.data.prepare import prepare  # only real data needs its readers and Java

        return prepare(DataSettings(path=data), Workspace.open().store)

    def extractors() -> tuple[VitSettings, DetectorSettings]:
        if data == GENERATED:
            detector = DetectorSettings(weights=random_detector(Path(scratch.name)), resolution=224)
            return VitSettings(pretrain="scratch", resolution=224), detector
        return VitSettings(pretrain="vit21k+2012", resolution=224), DetectorSettings(resolution=224)

    def files() -> list[Path]:
        if not (found := sorted(photos.glob("*.jpg")) if photos else dataset().photos):
            raise BenchError(f"{photos} has no .jpg files.")
        return found

    measures: dict[Name, Callable[[], Iterator[dict[str, Any]]]] = {
        Name.BEAM: lambda: beam.measure(rounds, chosen),
        Name.XE: lambda: steps.xe(dataset(), rounds, chosen),
        Name.NARROW: lambda: narrow.measure(dataset(), rounds, chosen),
        Name.REWARD: lambda: reward.measure(dataset(), rounds),
        Name.SCST: lambda: steps.scst(dataset(), rounds, chosen),
        Name.EXTRACTION: lambda: extraction.measure(files(), *extractors(), rounds, chosen),
        Name.SCORING: lambda: scoring.measure(dataset(), rounds),
        Name.RANKING: lambda: scoring.ranking(dataset(), rounds),
        Name.MEMORY: commands.memory,
        Name.START: lambda: commands.start_up(Workspace.open().root, rounds),
        Name.PAPER: lambda: paper_scale.measure(dataset(), rounds, passes),
    }
    device, threads = environment()["device"], torch.get_num_threads()
    print(
        f"{device}, {chosen}, {threads} threads, torch {torch.__version__}, data {data}", flush=True
    )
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
