"""How often the test rejects a true null, and whether the seeds that `bench power` names suffice.

The experiments are simulated from the per-image CIDEr of three seeds each of CPTR and FPDT, in the
Flickr8k snapshot. Run it with `python -m benchmarks.calibration`.
"""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from bench.evidence.power import Pilot
from bench.evidence.statistics import Resampled, difference, difference_spread, sample_of_means
from bench.experiment.table import SIGNIFICANT, StudyResult, Trained
from bench.metrics.registry import Array
from bench.store.archives import opened_archive
from bench.store.records import load_scores

SNAPSHOT = Path(__file__).parents[1] / "reports/snapshots/flickr8k"
SEEDS = (2, 3, 5)
IMAGES = (300, 1_000, 5_000)
SEED_EFFECTS = (0.0, 0.7, 3.0)
"""The standard deviation, in CIDEr, of what a seed adds to every image."""


def real_scores() -> Array:
    """Return the per-image CIDEr of CPTR and FPDT after XE, as [methods, seeds, images]."""
    methods = []
    with opened_archive(SNAPSHOT) as archive:
        (path,) = archive.store.root.glob("studies/*-scst.json")
        for row in StudyResult.load(path).rows:
            if isinstance(row.source, Trained) and row.source.stage == "xe":
                seeds = [load_scores(archive.store, keys) for keys in row.scorings[""].by_seed]
                methods.append([np.ravel(seed.statistics["CIDEr"]) for seed in seeds])
    scores: Array = 100 * np.array(methods)
    return scores


@dataclass(frozen=True)
class World:
    """Two methods that are equally good, on a split that is drawn anew for each experiment."""

    scores: Array
    images: int
    seed_effect: float
    has_interaction: bool

    def experiment(self, seeds: int, lead: float, rng: np.random.Generator) -> list[Resampled]:
        """Return the two sides of an experiment, in which the first is truly `lead` ahead."""
        _, real_seeds, real_images = self.scores.shape
        drawn = rng.integers(real_images, size=self.images)
        names = [""] * self.images

        # A coin deals each image's two real methods to the sides, so that neither side is better.
        coin = rng.integers(2, size=self.images)
        sides = []
        for method, shift in ((coin, lead), (1 - coin, 0.0)):
            real = self.scores[method, :, drawn].T  # [real seeds, images]
            per_image = real.mean(0) + shift + rng.normal(0, self.seed_effect, (seeds, 1))
            if self.has_interaction:
                # On each image, a seed has the luck that one of the real seeds had there.
                luck = (real - real.mean(0)) * np.sqrt(real_seeds / (real_seeds - 1))
                whose = rng.integers(real_seeds, size=(seeds, self.images))
                per_image += np.take_along_axis(luck, whose, axis=0)
            sides.append(Resampled(names, {"CIDEr": sample_of_means(per_image)}))
        return sides

    def rejections(self, seeds: int, lead: float, experiments: int) -> float:
        """Return the share of experiments in which the test finds a difference."""
        rng = np.random.default_rng([seeds, self.images, round(10 * self.seed_effect)])
        found = 0
        for _ in range(experiments):
            first, second = self.experiment(seeds, lead, rng)
            found += difference(first, second).p < SIGNIFICANT
        return found / experiments

    def named_seeds(self, lead: float, pilot_seeds: int, pilots: int) -> list[int]:
        """Return the seeds that `bench power` names, for each pilot in which some would do."""
        rng = np.random.default_rng(1)
        named = []
        for _ in range(pilots):
            first, second = self.experiment(pilot_seeds, 0.0, rng)
            pilot = Pilot.of(difference_spread(first, second), None)
            assert pilot is not None
            needs = pilot.needs(lead)
            if not needs.is_split_too_small:
                named.append(needs.seeds)
        return sorted(named)


def print_rates(scores: Array, lead: float, experiments: int) -> None:
    print(f"\nRejections in %, at a true lead of {lead:g}, with {SEEDS} seeds")
    for images, effect, has_interaction in product(IMAGES, SEED_EFFECTS, (False, True)):
        world = World(scores, images, effect, has_interaction)
        rates = [f"{100 * world.rejections(seeds, lead, experiments):5.1f}" for seeds in SEEDS]
        print(f"{images:5} images, seed sd {effect}, interaction {has_interaction:d}:", *rates)


def print_named_seeds(scores: Array) -> None:
    print("\nThe seeds named by 101 pilots of 3 seeds: quartiles, and the power in % of each")
    cases = [(300, 3.0, 10), (1_000, 0.7, 4), (1_000, 3.0, 6), (5_000, 0.0, 1.7)]
    cases += [(5_000, 0.7, 2), (5_000, 3.0, 4)]
    for images, effect, lead in cases:
        world = World(scores, images, effect, has_interaction=True)
        named = world.named_seeds(lead, pilot_seeds=3, pilots=101)
        quartiles = [named[len(named) * quarter // 4] for quarter in (1, 2, 3)]
        powers = [f"{n} ({100 * world.rejections(n, lead, 1_000):.0f})" for n in quartiles]
        print(f"{images:5} images, seed sd {effect}, lead {lead}:", *powers, f"of {len(named)}")


if __name__ == "__main__":
    real = real_scores()
    print_named_seeds(real)
    print_rates(real, lead=0, experiments=4_000)
    print_rates(real, lead=2, experiments=1_000)
