"""The false alarms and the power of the test and of `--decide`, and what `bench power` names.

The experiments are simulated from the per-image CIDEr of three seeds each of CPTR and FPDT, in the
Flickr8k snapshot. Run it with `python -m benchmarks.calibration`.
"""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.evidence.facts import CONFIDENCE, LATER_CONFIDENCE, Claim
from bench.evidence.power import Pilot
from bench.evidence.rounds import MOST_SEEDS, aim_at, next_seeds
from bench.evidence.statistics import (
    Resampled,
    as_table,
    difference_spread,
    sample_of_means,
)
from bench.evidence.variance import t_test
from bench.evidence.verdicts import judge
from bench.experiment.table import SIGNIFICANT, StudyResult, Trained
from bench.metrics.registry import Array
from bench.store.archives import opened_archive
from bench.store.records import load_scores

STUDY = Path(__file__).parents[1] / "tests/fixtures/earlier-flickr8k.zip"
REAL_SEED_EFFECT = 1.0
"""The standard deviation, in CIDEr, of what a seed adds to every image, over the study's rows."""
_CLAIM = Claim(text="", row="")


class Rates(NamedTuple):
    overall: float
    among_agreeing: float
    """Among the experiments in which each side's seeds vary by less than their interaction."""


def real_scores() -> Array:
    """Return the per-image CIDEr of CPTR and FPDT after XE, as [methods, seeds, images]."""
    methods = []
    with opened_archive(STUDY) as archive:
        (path,) = archive.store.root.glob("studies/*-scst.json")
        for row in StudyResult.load(path).rows:
            if isinstance(row.source, Trained) and row.source.stage == "xe":
                seeds = [load_scores(archive.store, keys) for keys in row.scorings[""].by_seed]
                methods.append([np.ravel(seed.statistics["CIDEr"]) for seed in seeds])
    scores: Array = 100 * np.array(methods)
    return scores


@dataclass(frozen=True)
class World:
    """A table whose first two methods are equally good, on a split that is drawn anew each time."""

    scores: Array
    images: int = 1_000
    seed_effect: float = REAL_SEED_EFFECT
    rows: int = 2
    are_alike: bool = False
    """Whether the two are as good on every single image, as variants of one model nearly are."""
    are_paired: bool = False
    odd_effect: float | None = None
    """The first row's seed effect, if it has its own."""

    def experiment(self, seeds: int, lead: float, rng: np.random.Generator) -> list[Array]:
        """Return each row's CIDEr [seeds, images]. The first is truly `lead` ahead."""
        _, real_seeds, real_images = self.scores.shape
        drawn = rng.integers(real_images, size=self.images)

        # A coin deals each image's two real methods to the sides, so that neither side is better.
        coin = rng.integers(2, size=self.images)
        rows = []
        for row in range(self.rows):
            method = coin if self.are_alike or row % 2 else 1 - coin
            real = self.scores[method, :, drawn].T  # [real seeds, images]
            effect = (row == 0 and self.odd_effect) or self.seed_effect
            per_image = real.mean(0) + lead * (row == 0) + rng.normal(0, effect, (seeds, 1))

            # On each image, a seed has the luck that one of the real seeds had there.
            luck = (real - real.mean(0)) * np.sqrt(real_seeds / (real_seeds - 1))
            whose = rng.integers(real_seeds, size=(seeds, self.images))
            rows.append(per_image + np.take_along_axis(luck, whose, axis=0))
        return rows

    def table(self, rows: list[Array]) -> list[Resampled]:
        systems = []
        for place, row in enumerate(rows):
            is_paired = self.are_paired and place < 2
            parents = list(map(str, range(len(row)))) if is_paired else []
            systems.append(Resampled([""] * self.images, {"CIDEr": sample_of_means(row)}, parents))
        return as_table(systems)

    def rejections(self, seeds: int, lead: float, experiments: int) -> Rates:
        """Return how often the test finds a difference between the first two rows."""
        rng = np.random.default_rng([seeds, self.images, self.rows])
        found = []
        agree = []
        for _ in range(experiments):
            first, second, *_ = self.table(self.experiment(seeds, lead, rng))
            spread = difference_spread(first, second)
            gap = first.samples["CIDEr"].scores.mean() - second.samples["CIDEr"].scores.mean()
            found.append(t_test(gap, spread).p < SIGNIFICANT)
            agree.append(all(side.variance < side.interaction for side in spread.seeds))
        among_agreeing = np.compress(agree, found).sum() / max(1, sum(agree))
        return Rates(float(np.mean(found)), float(among_agreeing))

    def decisions(self, seeds: int, lead: float, experiments: int) -> tuple[float, float]:
        """Return how often `--decide` ends in a verdict with no budget, and its mean seeds."""
        rng = np.random.default_rng([seeds, self.images, self.rows])
        decided = []
        counts = []
        for _ in range(experiments):
            first, second, *others = self.experiment(MOST_SEEDS, lead, rng)
            others = [row[:seeds] for row in others]
            count = seeds
            while True:
                table = self.table([first[:count], second[:count], *others])
                confidence = CONFIDENCE if count == seeds else LATER_CONFIDENCE
                verdict = judge(_CLAIM, [0, 1], table, confidence)
                aim = aim_at(verdict) if verdict.is_open else None
                if aim is None or aim.obstacle:
                    break
                count = next_seeds(count, aim.seeds[0])
            decided.append(verdict.verdict != "inconclusive")
            counts.append(count)
        return float(np.mean(decided)), float(np.mean(counts))

    def named_seeds(self, lead: float, pilot_seeds: int, pilots: int) -> list[int]:
        """Return the seeds that `bench power` names, for each pilot in which some would do."""
        rng = np.random.default_rng(1)
        named = []
        for _ in range(pilots):
            first, second, *_ = self.table(self.experiment(pilot_seeds, 0.0, rng))
            pilot = Pilot.of(difference_spread(first, second))
            needs = pilot and pilot.needs(lead)
            if needs and not needs.is_split_too_small:
                named.append(needs.seeds)
        return sorted(named)


def print_rates(real: World, experiments: int) -> None:
    print("In %: false alarms, those among seeds that agree, those with --decide; then the power")
    print("for +3, and that with --decide, with the mean seeds that it takes.")
    worlds = {
        "2 rows": real,
        "2 rows, paired": replace(real, are_paired=True),
        "6 rows": replace(real, rows=6),
        "6 rows, alike": replace(real, rows=6, are_alike=True),
        "2 rows, no seed effect": replace(real, seed_effect=0.0),
        "2 rows, seed effect 3": replace(real, seed_effect=3.0),
        "2 rows, paired, seed effect 3": replace(real, seed_effect=3.0, are_paired=True),
        "6 rows, one with seed effect 3.5": replace(real, rows=6, odd_effect=3.5),
    }
    for (name, world), seeds in product(worlds.items(), (2, 3)):
        false_alarms = world.rejections(seeds, 0.0, experiments)
        in_rounds, _ = world.decisions(seeds, 0.0, experiments // 2)
        power = world.rejections(seeds, 3.0, experiments // 4).overall
        power_in_rounds, mean_seeds = world.decisions(seeds, 3.0, experiments // 8)
        shares = (*false_alarms, in_rounds, power, power_in_rounds)
        cells = [f"{100 * share:5.1f}" for share in shares]
        print(f"{name:33} {seeds} seeds:", *cells, f"{mean_seeds:5.1f}", flush=True)


def print_named_seeds(real: World) -> None:
    print("\nThe seeds named by 101 pilots of 3 seeds: quartiles, and the power in % of each")
    for effect, lead in ((REAL_SEED_EFFECT, 3), (3.0, 6)):
        world = replace(real, seed_effect=effect)
        named = world.named_seeds(lead, pilot_seeds=3, pilots=101)
        quartiles = [named[len(named) * quarter // 4] for quarter in (1, 2, 3)]
        powers = [f"{n} ({100 * world.rejections(n, lead, 1_000).overall:.0f})" for n in quartiles]
        print(f"seed effect {effect}, lead {lead}:", *powers, f"of {len(named)}")


if __name__ == "__main__":
    flickr8k = World(real_scores())
    print_rates(flickr8k, experiments=4_000)
    print_named_seeds(flickr8k)
