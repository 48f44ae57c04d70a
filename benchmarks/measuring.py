"""Timing two pieces of work in turn, and counting their FLOPs and memory (Linux)."""

import ctypes
import gc
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

from bench.config.settings import Precision
from bench.launch.device import autocast, default_device

Work = Callable[[int], object]
"""It gets the number of the round, so that both sides of a comparison take the same batch."""

_aten = torch.ops.aten
_CPU_KERNELS = {  # which torch's counter does not know
    torch.ops.mkldnn._linear_pointwise: lambda x, weight, *_, **__: 2 * x.numel() * weight[0],
    _aten._scaled_dot_product_flash_attention_for_cpu: lambda *shapes, **_: sdpa_flop_count(
        *shapes[:3]
    ),
    _aten._scaled_dot_product_flash_attention_for_cpu_backward: (
        lambda *shapes, **_: sdpa_backward_flop_count(*shapes[:4])
    ),
}


class Cost(NamedTuple):
    seconds: list[float]
    flops: int
    peak_bytes: int
    """Above what was held before the work began."""

    def __str__(self) -> str:
        flops = f"{self.flops / 1e9:,.0f} GFLOP, " if self.flops else ""
        return f"{1000 * median(self.seconds):,.1f} ms, {flops}{self.peak_bytes / 1e6:,.0f} MB"


def costs(works: Sequence[Work], rounds: int, flops: bool = True) -> list[Cost]:
    """Round 0 warms up and is counted, not timed. The others alternate between the works."""
    counts = [_flops(work) if flops else 0 for work in works]
    peaks = [_peak(work) for work in works]
    seconds = [[timed(work, number) for work in works] for number in range(1, rounds + 1)]
    return list(map(Cost, map(list, zip(*seconds, strict=True)), counts, peaks))


def row(work: str, ours: Cost, other: Cost, inverse: bool = False) -> dict[str, Any]:
    """The ratio is the other's time over ours: the median of the rounds, and their range."""
    pairs = zip(ours.seconds, other.seconds, strict=True)
    ratios = [own / theirs if inverse else theirs / own for own, theirs in pairs]
    ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    return {"work": work, "ours": ours, "beside": other, "ratio": ratio}


def peers_autocast(precision: Precision) -> torch.autocast:
    """Return the context of a peer, which its users run in bf16 on a GPU, but not on a CPU."""
    device = default_device()
    return autocast(device, precision if device.type == "cuda" else "float32")


def timed(work: Work, number: int) -> float:
    _wait()
    start = time.perf_counter()
    work(number)
    _wait()
    return time.perf_counter() - start


def process_bytes(field: str, process: int | str = "self") -> int:
    """0 for a process that has ended."""
    found = re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def _wait() -> None:
    if default_device().type == "cuda":
        torch.cuda.synchronize()


def _flops(work: Work) -> int:
    with FlopCounterMode(display=False, custom_mapping=_CPU_KERNELS) as counter:
        work(0)
    return int(counter.get_total_flops())


def _peak(work: Work) -> int:
    gc.collect()
    if default_device().type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work(0)
        return torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)  # or the work would reuse freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = process_bytes("VmRSS")
    work(0)
    return process_bytes("VmHWM") - before
