"""Intervals and paired tests that cover the choice of images and, given several, of seeds.

The variance over images comes from a seeded bootstrap. The variance over seeds is the sample
variance of their scores, because a bootstrap over three seeds would be far too narrow.
`variance.py` says how the two are combined.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

import numpy as np

from bench.config.schema import replaced
from bench.errors import UserError
from bench.evidence.facts import CONFIDENCE, Difference, Estimate, Pool, SeedSpread, Spread
from bench.evidence.variance import pooled, t_test
from bench.metrics.registry import METRICS, Array, Metric, Metrics, columns_of
from bench.progress import progress_bar
from bench.store.records import Scores

RESAMPLES = 10_000
_CELLS_AT_ONCE = 2**21


class Resamples(NamedTuple):
    """One system on one metric."""

    scores: Array
    """[seeds]"""
    resamples: Array
    """[seeds, resamples]: each seed's score on each resample of the images."""
    upper_bound: float
    is_zero: bool
    """Whether the score is 0 but for a guard against dividing by zero, which is no variance."""
    lower_bound: float = -np.inf
    higher_is_better: bool = True
    has_interval: bool = True
    """If not, the bootstrap is not valid for it, and `resamples` says nothing."""

    @property
    def varying_scores(self) -> Array:
        return np.zeros_like(self.scores) if self.is_zero else self.scores


class Pools(NamedTuple):
    """How seeds vary in one metric of a table."""

    of_scores: Pool | None
    of_gains: Pool | None
    """Of the differences between rows that are paired by seed."""


@dataclass(frozen=True)
class Resampled:
    """One system, on each metric."""

    images: list[str]
    samples: dict[str, Resamples]
    parents: list[str] = field(default_factory=list)
    """For each seed of our own runs, the key of the checkpoint that its training began with."""
    is_fixed: bool = False
    """Whether it stands for its very captions, and not for the method that made them."""
    pools: dict[str, Pools] = field(default_factory=dict)
    """By metric, once `as_table` has set it among other systems."""

    @property
    def seeds(self) -> int:
        return len(next(iter(self.samples.values())).scores)

    @property
    def has_lone_seed(self) -> bool:
        return self.seeds == 1 and not self.is_fixed


class ScoredSeeds(NamedTuple):
    """One system, before it is resampled. The last two are as in `Resampled`."""

    seeds: Sequence[Scores]
    parents: Sequence[str] = ()
    is_fixed: bool = False


def resample(
    seeds: Sequence[Scores],
    resamples: int = RESAMPLES,
    parents: Sequence[str] = (),
    is_fixed: bool = False,
    known: Metrics | None = None,
) -> Resampled:
    """Bootstrap one system's images."""
    (system,) = resample_all([ScoredSeeds(seeds, parents, is_fixed)], known, resamples)
    return system


def resample_all(
    systems: Sequence[ScoredSeeds], known: Metrics | None = None, resamples: int = RESAMPLES
) -> list[Resampled]:
    """Bootstrap the systems' images. Systems with the same images get the same resamples.

    The `known` metrics must include any of a workspace's own that the scores have.
    """
    metrics = known or METRICS.members()

    # Drawing takes longer than summing, so all that has as many images is resampled in one product.
    by_size: dict[int, dict[tuple[int, int, str], Array]] = defaultdict(dict)
    for place, system in enumerate(systems):
        images = sorted(system.seeds[0].images)
        for number, seed in enumerate(system.seeds):
            if sorted(seed.images) != images:
                raise UserError("The seeds of one system must cover the same images.")
            order = np.argsort(seed.images)
            for name, rows in seed.statistics.items():
                metric = metrics.get(name, Metric)
                if metric.has_interval:
                    by_size[len(images)][place, number, name] = metric.summable(rows)[order]

    tables: dict[tuple[int, int, str], Array] = {}
    sums: dict[tuple[int, int, str], Array] = {}
    for group in by_size.values():
        joined = _resampled_sums(np.hstack(list(group.values())), resamples)
        edges = np.cumsum([table.shape[1] for table in group.values()])[:-1]
        sums |= dict(zip(group, np.split(joined, edges, axis=1), strict=True))
        tables |= group

    found = []
    for place, (seeds, parents, is_fixed) in enumerate(systems):
        samples: dict[str, Resamples] = {}
        for name in seeds[0].statistics:
            own = [(place, number, name) for number in range(len(seeds))]
            own = [key for key in own if key in tables]
            of_seeds = [(tables[key], sums[key]) for key in own]
            samples |= _samples(name, metrics.get(name, Metric), seeds, of_seeds)
        found.append(Resampled(sorted(seeds[0].images), samples, list(parents), is_fixed))
    return found


def _samples(
    name: str, metric: type[Metric], seeds: Sequence[Scores], sums: Sequence[tuple[Array, Array]]
) -> dict[str, Resamples]:
    """Return a metric's columns, from each seed's statistics and their resampled sums."""
    columns = columns_of(name, metric)
    resampled = np.zeros((len(seeds), 2, len(columns)))  # [seeds, resamples, columns]
    zeros: Collection[str] = ()
    if metric.has_interval:
        by_seed = [metric.from_sums(each, len(table)) for table, each in sums]
        resampled = metric.scale * np.array(by_seed)
        zeros = metric.zero_columns(np.concatenate([table for table, _ in sums]))

    samples = {}
    for index, column in enumerate(columns):
        samples[column] = Resamples(
            scores=np.array([seed.scores[column] for seed in seeds]),
            resamples=resampled[:, :, index] * (column not in zeros),
            upper_bound=metric.upper_bound,
            is_zero=column in zeros,
            lower_bound=metric.lower_bound,
            higher_is_better=metric.rewards_higher(column),
            has_interval=metric.has_interval,
        )
    return samples


def _resampled_sums(table: Array, resamples: int) -> Array:
    """Return [resamples, counts]: the column sums of rows that are drawn with replacement."""
    rng = np.random.default_rng(0)
    images = len(table)
    at_once = max(1, _CELLS_AT_ONCE // images)
    sums = []
    with progress_bar("Resampling", resamples, "resample") as bar:
        for start in range(0, resamples, at_once):
            rows = min(at_once, resamples - start)
            draws = rng.integers(images, size=(rows, images)) + images * np.arange(rows)[:, None]
            times_drawn = np.bincount(draws.ravel(), minlength=rows * images).reshape(rows, images)
            sums.append(times_drawn.astype(np.float64) @ table)
            bar.update(rows)
    return np.concatenate(sums)


def as_table(systems: Sequence[Resampled]) -> list[Resampled]:
    """Return the systems as the rows of one table, which pool what they know of seeds."""
    metrics = dict.fromkeys(metric for system in systems for metric in system.samples)
    pools = {metric: _pools(systems, metric) for metric in metrics}
    return [replace(system, pools=pools) for system in systems]


def _pools(systems: Sequence[Resampled], metric: str) -> Pools:
    """Pool the systems' seeds. Rows that began with the same checkpoints count as one family."""
    families: dict[object, dict[object, Resampled]] = defaultdict(dict)
    for system in systems:
        if system.seeds > 1 and len(system.images) > 1 and metric in system.samples:
            scores = tuple(system.samples[metric].scores)  # the same for two rows of the same runs
            families[min(system.parents, default=scores)][scores] = system

    of_scores = []
    of_gains = []
    for family in families.values():
        members = list(family.values())
        images = len(members[0].images)
        own = [_crossed([_side(each, metric)], images).seeds[0] for each in members]
        of_scores.append(_averaged(own, max(side.count for side in own) - 1))

        pairs = [pair for pair in combinations(members, 2) if _are_paired(*pair)]
        if pairs:
            gains = [_crossed([_gains(*pair, metric)], images).seeds[0] for pair in pairs]
            rows = len({id(system) for pair in pairs for system in pair})
            of_gains.append(_averaged(gains, (rows - 1) * (min(side.count for side in gains) - 1)))
    return Pools(pooled(of_scores), pooled(of_gains))


def _averaged(sides: Sequence[SeedSpread], freedom: int) -> Pool:
    return Pool(
        variance=fmean(side.variance for side in sides),
        interaction=fmean(side.interaction for side in sides),
        freedom=freedom,
    )


def estimates(system: Resampled) -> dict[str, Estimate]:
    """Return each metric's score, or its mean over the seeds, with its interval."""
    found = {}
    for metric, sample in system.samples.items():
        score = float(sample.scores.mean())
        deviation = float(sample.scores.std(ddof=1)) if system.seeds > 1 else None
        low = high = None
        if len(system.images) > 1 and sample.has_interval:
            pools = system.pools.get(metric) or _pools([system], metric)
            spread = _crossed([_side(system, metric)], len(system.images), pools.of_scores)
            interval = t_test(score, spread)
            # An interval stays on the metric's scale. Rounding can put a perfect score just above.
            low = max(interval.low, min(score, sample.lower_bound))
            high = min(interval.high, max(score, sample.upper_bound))
        found[metric] = Estimate(score=score, low=low, high=high, deviation=deviation)
    return found


def differences(first: Resampled, second: Resampled) -> dict[str, Difference]:
    """Return first minus second for each metric."""
    return {metric: difference(first, second, metric) for metric in first.samples}


def difference(
    first: Resampled, second: Resampled, metric: str = "CIDEr", confidence: float = CONFIDENCE
) -> Difference:
    """Return first minus second, with its interval and its p-value."""
    spread = difference_spread(first, second, metric)
    value = float(first.samples[metric].scores.mean() - second.samples[metric].scores.mean())
    if not first.samples[metric].has_interval:
        return Difference(difference=value, low=value, high=value, p=1.0)
    return t_test(value, spread, confidence)


def difference_spread(first: Resampled, second: Resampled, metric: str = "CIDEr") -> Spread:
    """Return what makes a difference uncertain.

    It is always paired over images. It is paired over seeds too if each seed of one side began with
    the same checkpoint as one seed of the other, as an SCST run and its XE run do.
    """
    if first.images != second.images or len(first.images) < 2:
        raise UserError("A paired comparison needs the same images on both sides, two or more.")
    pools = first.pools.get(metric) or _pools([first, second], metric)
    images = len(first.images)
    if _are_paired(first, second):
        gains = _crossed([_gains(first, second, metric)], images)
        pool = _averaged(gains.seeds, first.seeds - 1)
        if pool.interaction:  # or else the two rows are the same runs, and nothing varies
            pool = pools.of_gains or pool
        return replaced(gains, paired=True, pool=pool)
    scores, resamples = _side(second, metric)
    spread = _crossed([_side(first, metric), (scores, -resamples)], images, pools.of_scores)
    return replaced(spread, lone_seeds=first.has_lone_seed + second.has_lone_seed)


def _are_paired(first: Resampled, second: Resampled) -> bool:
    has_distinct_parents = len(set(first.parents)) == first.seeds > 1
    return has_distinct_parents and sorted(first.parents) == sorted(second.parents)


def _side(system: Resampled, metric: str) -> tuple[Array, Array]:
    sample = system.samples[metric]
    return sample.varying_scores, sample.resamples


def _gains(first: Resampled, second: Resampled, metric: str) -> tuple[Array, Array]:
    """Return first minus second as one side, in which each seed is set against its partner."""
    partners = [second.parents.index(parent) for parent in first.parents]
    ours, our_resamples = _side(first, metric)
    theirs, their_resamples = _side(second, metric)
    return ours - theirs[partners], our_resamples - their_resamples[partners]


def gain_over_shuffled(seeds: Sequence[Scores]) -> Difference | None:
    """Return CIDEr minus CIDEr with the images shuffled, paired over images, if both are known."""
    images = len(seeds[0].shuffled)
    if images < 2:
        return None
    # [seeds, images]
    gains = 100 * np.array([np.ravel(seed.statistics["CIDEr"]) - seed.shuffled for seed in seeds])
    system = Resampled(seeds[0].images, {"CIDEr": sample_of_means(gains)})
    pool = _pools([system], "CIDEr").of_scores
    return t_test(float(gains.mean()), _crossed([_side(system, "CIDEr")], images, pool))


def sample_of_means(per_image: Array) -> Resamples:
    """Return the sample of a plain mean over images, from its values [seeds, images].

    It needs no bootstrap, because the scaled values vary exactly as its resamples would.
    """
    images = per_image.shape[1]
    return Resamples(per_image.mean(1), per_image * (np.sqrt(images - 1) / images), np.inf, False)


def _crossed(sides: Sequence[tuple[Array, Array]], images: int, pool: Pool | None = None) -> Spread:
    """Split up the variance of the sum of some sides' means.

    Each side is its seeds' scores [seeds], and their resamples [seeds, resamples]. For a metric
    that is a mean over images, this is the two-way analysis of variance with random effects.
    """
    unbiased = images / (images - 1)  # a bootstrap's variance is too small by this factor
    summed = np.sum([resamples.mean(0) for _, resamples in sides], axis=0)
    image_variance = unbiased * float(summed.var(ddof=1))

    seeds = []
    for scores, resamples in sides:
        count = len(scores)
        if count == 1:
            continue
        own_luck = resamples - resamples.mean(0)
        interaction = unbiased * float(own_luck.var(axis=1, ddof=1).sum()) / (count - 1)
        image_variance -= interaction / count
        variance = float(scores.var(ddof=1))
        seeds.append(SeedSpread(count=count, variance=variance, interaction=interaction))
    return Spread(images=images, image_variance=max(0.0, image_variance), seeds=seeds, pool=pool)
