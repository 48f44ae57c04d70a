"""A sweep's runs and their cost, as `bench ablate --dry-run` shows them."""

import shutil
from typing import Any

from bench.device import default_device, threads, threads_for
from bench.jobs.dispatch import Dispatcher
from bench.jobs.local import LocalLauncher
from bench.progress import duration, size
from bench.sweeps.estimate import Estimate, Estimator
from bench.sweeps.sweep import Sweep


def dry_run(sweep: Sweep, dispatcher: Dispatcher) -> tuple[list[dict[str, Any]], str]:
    """A value for each row that has runs or files, and the totals in words."""
    estimator, split = Estimator(sweep.runner.models), sweep.study.split
    slots = 1 if dispatcher.on_cluster else LocalLauncher(sweep.runner, dispatcher.jobs).slots
    rows = [(row, Estimate()) for row in sweep.rows if row.result.seeds]
    for row, estimate in rows:
        for ensemble in row.plans:
            for plan in ensemble:
                estimator.features(plan, split, estimate)
            with threads(threads_for(slots)):
                estimator.runs(ensemble, split, estimate)
    values = [
        row.as_json() | {"seconds": round(e.extracting + e.training, 1), "bytes": round(e.size)}
        for row, e in rows
    ]

    extracting, training = (
        sum(getattr(e, part) for _, e in rows) for part in ("extracting", "training")
    )
    at_once = max(1, min(slots, sum(len(row.result.runs) for row, e in rows if e.training)))
    stays, transient = sum(e.size for _, e in rows), at_once * estimator.transient
    free = shutil.disk_usage(sweep.runner.store.root).free
    where = "summed over the cluster's jobs" if dispatcher.on_cluster else f"at {at_once} at a time"
    lines = [
        f"{sum(row.cached for row, _ in rows)} of {len(rows)} rows are trained already.",
        f"Time: about {duration(extracting + training / at_once)} {where}, of which features "
        f"take {duration(extracting)}. Scoring comes on top.",
        f"Disk: about {size(stays)}, and up to {size(transient)} more while training. "
        f"{size(free)} is free{', which is too little' if stays + transient > free else ''}.",
        f"These are projections from a few steps on this machine's {default_device().type}, "
        "with every phase run to its epoch cap.",
    ]
    return values, "\n".join(lines)
