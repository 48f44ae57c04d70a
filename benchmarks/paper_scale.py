"""Both papers' models at full size on this device, and what COCO would take at that pace."""

import time
from collections.abc import Iterator
from math import ceil
from typing import Any

import numpy as np
import torch

from bench.config.settings import PassSettings, XePhase
from bench.data.manifest import Dataset
from bench.data.vocabulary import END
from bench.decoding.captioning import Member, caption_rows
from bench.launch.device import choose_precision, default_device
from benchmarks.workload import Workload

COCO_TRAIN, COCO_VAL = 113_287, 5_000
DECODED_WORDS = 16
"""An untrained model ends no caption, so all run to about the longest of a real batch."""


def measure(dataset: Dataset, steps: int, passes: PassSettings) -> Iterator[dict[str, Any]]:
    """Steps include the loader, which for CPTR decodes the dataset's photos."""
    for name in ("cptr", "fpdt"):
        workload = Workload(name, dataset, passes.model_dump())
        workload.model.get_parameter("decoder.predict.bias").data[END] = -100
        for phase in workload.settings.phases:
            yield _training(workload, phase, steps)
        yield _decoding(workload, steps)


def _training(workload: Workload, name: str, steps: int) -> dict[str, Any]:
    phase = workload.settings.phases[name]
    text = workload.text if isinstance(phase, XePhase) else workload.cut_at(DECODED_WORDS)
    trainer = workload.trainer(name, text)
    batches, untimed = trainer.objective.batches(np.random.default_rng(0))[:-1], ceil(steps / 5)
    seconds = trainer.take_steps(
        [batches[n % len(batches)] for n in range(untimed + steps)], untimed
    )
    return _row(f"{workload.name} {name}", phase.batch_images, seconds, COCO_TRAIN, "an epoch")


def _decoding(workload: Workload, batches: int) -> dict[str, Any]:
    decode, members = workload.settings.decode, [Member(workload.model, workload.reader)]
    size, vocabulary = decode.batch_images, workload.text.vocabulary
    precision = choose_precision(workload.settings.precision, default_device())
    rows = [row % len(workload.rows) for row in range(batches * size)]
    # A compiled step is compiled and recorded for a whole batch's shapes.
    warm = rows[: size if workload.settings.compile else 2]
    caption_rows(members, warm, vocabulary, decode, DECODED_WORDS, precision)
    start = time.perf_counter()
    caption_rows(members, rows, vocabulary, decode, DECODED_WORDS, precision)
    seconds = (time.perf_counter() - start) / batches
    return _row(f"{workload.name} beam {decode.beam}", size, seconds, COCO_VAL, "a split")


def _row(work: str, images: int, seconds: float, total: int, unit: str) -> dict[str, Any]:
    row = {
        "work": f"{work}, {images} images",
        "timed": f"{1000 * seconds:,.0f} ms",
        "projected on COCO": f"{seconds * total / images / 60:,.1f} min {unit}",
    }
    if default_device().type == "cuda":
        row["peak"] = f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB"
        torch.cuda.reset_peak_memory_stats()
    return row
