"""Systems with given per-image scores."""

import numpy as np

from bench.evidence.statistics import resample
from bench.metrics.registry import METRICS, Metric, columns_of
from bench.store.records import Scores

REGISTERED = METRICS.members()


def aggregated(statistics):
    scores = {}
    for name, rows in statistics.items():
        metric = REGISTERED.get(name, Metric)
        (values,) = metric.from_sums(metric.summable(rows).sum(0)[None], len(rows))
        scores |= dict(zip(columns_of(name, metric), (100 * values).tolist(), strict=True))
    return scores


def scores_of(statistics):
    images = [f"{n:05}" for n in range(len(next(iter(statistics.values()))))]
    return Scores.model_construct(
        scores=aggregated(statistics), images=images, statistics=statistics
    )


def system(*seeds, **more):
    """From per-image CIDEr, x100: [images] for each seed."""
    scores = [scores_of({"CIDEr": np.asarray(seed)[:, None] / 100}) for seed in seeds]
    return resample(scores, **more)
