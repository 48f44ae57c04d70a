"""XE steps at the Flickr8k study's size on one thread, beside that thread's best matrix product."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from typing import Any

import torch

from bench.config.schema import replaced
from bench.config.settings import Precision
from bench.data.manifest import Dataset
from bench.data.vocabulary import Vocabulary
from bench.launch.device import default_device, threads
from benchmarks.measuring import costs
from benchmarks.steps import stepping
from benchmarks.workload import Workload

MODELS = ("fpdt", "m2", "updown", "xtransformer")
_SIZES = {
    "decoder_dim": 128,
    "attention_dim": 128,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "heads": 4,
    "dropout": 0.1,
    "update_dropout": 0.1,
}
_WORDS = 1200
_SIDE = 1536


def measure(dataset: Dataset, rounds: int, precision: Precision) -> Iterator[dict[str, Any]]:
    """Each round takes the first batch, whose FLOPs are counted."""
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    square = torch.randn(_SIDE, _SIDE, dtype=dtype, device=default_device())
    for name in MODELS:
        step = stepping(_narrow(name, dataset, precision).trainer("xe"))
        with threads(1):
            both = costs([lambda _, step=step: step(0), lambda _: square @ square], 3 * rounds)  # type: ignore[misc]
        own, peak = (cost.flops / median(cost.seconds) / 1e9 for cost in both)
        yield {
            "work": f"XE step of {name}, 2 x 128, one thread",
            "ours": both[0],
            "beside": f"a peak of {peak:,.0f} GFLOP/s",
            "ratio": f"{own:,.0f} GFLOP/s, {own / peak:.0%} of it",
        }


def _narrow(name: str, dataset: Dataset, precision: Precision) -> Workload:
    workload = Workload(name, dataset, {"precision": precision})
    settings = workload.model_settings
    sizes = {key: value for key, value in _SIZES.items() if hasattr(settings, key)}
    workload.model_settings = replaced(settings, **sizes)
    words = workload.text.vocabulary.words[:_WORDS]
    workload.text = replace(workload.text, vocabulary=Vocabulary(words))
    phases = workload.settings.phases
    phases["xe"] = replaced(phases["xe"], batch_captions=50)
    return workload
