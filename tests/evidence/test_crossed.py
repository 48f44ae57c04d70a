"""The test for crossed seeds and images, and its power, on real per-image scores."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bench.evidence.facts import Pool, SeedSpread, Spread
from bench.evidence.power import RELATED_SYSTEMS_SD, Pilot
from bench.evidence.statistics import as_table, difference, difference_spread, estimates
from bench.reporting.advice import reach_note
from bench.store.records import Scores
from benchmarks.calibration import World, real_scores
from tests.helpers.earlier_study import STUDIES, load
from tests.helpers.systems import system

REAL = real_scores()


def test_the_variance_of_a_mean_is_that_of_a_mixed_model():
    from statsmodels.regression.mixed_linear_model import MixedLM

    # Real seeds vary little beyond their interaction, and REML cuts a negative estimate off.
    scores = REAL[0, :, :150] + np.array([[-6.0], [1.0], [5.0]])
    seed, image = np.indices(scores.shape).reshape(2, -1)
    table = pd.DataFrame({"cider": scores.ravel(), "seed": seed, "image": image, "all": 0})
    crossed = {"image": "0 + C(image)", "seed": "0 + C(seed)"}
    model = MixedLM.from_formula("cider ~ 1", table, groups="all", vc_formula=crossed)
    fitted = model.fit(reml=True, method="powell")
    of_images, of_seeds = fitted.vcomp

    ours = system(*scores)
    spread = difference_spread(ours, system(np.zeros(150), is_fixed=True))
    (seeds,) = spread.seeds
    assert spread.image_variance == pytest.approx(of_images / 150, rel=0.03)
    assert seeds.interaction == pytest.approx(fitted.scale / 150, rel=0.03)
    assert seeds.variance - seeds.interaction == pytest.approx(of_seeds, rel=0.03)
    error = np.sqrt(spread.image_variance + seeds.variance / 3)
    assert error == pytest.approx(fitted.bse_fe.iloc[0], rel=0.02)


@pytest.mark.parametrize(
    ("seeds", "changes"),
    [
        (2, {}),
        (3, {}),
        (2, {"are_paired": True}),
        (3, {"are_paired": True, "are_alike": True}),
        pytest.param(2, {"rows": 6, "are_alike": True}, marks=pytest.mark.long),
        pytest.param(3, {"rows": 6}, marks=pytest.mark.long),
    ],
)
def test_false_alarms_are_rare_even_among_seeds_that_agree(seeds, changes):
    rates = World(REAL, **changes).rejections(seeds, 0.0, 1_500)
    assert rates.overall <= 0.05
    assert rates.among_agreeing <= 0.06


@pytest.mark.parametrize("seeds", [3, 5])
def test_where_seeds_outweigh_the_floor_the_test_is_not_idle(seeds):
    world = World(REAL, 300, seed_effect=3.0)
    assert 0.025 <= world.rejections(seeds, 0.0, 1_500).overall <= 0.06


@pytest.mark.long
def test_rounds_of_seeds_keep_false_alarms_rare_and_add_power():
    world = World(REAL, rows=4, are_alike=True)
    assert world.decisions(2, 0.0, 600)[0] <= 0.06
    assert world.decisions(2, 3.0, 100)[0] > 0.8 > 0.5 > world.rejections(2, 3.0, 300).overall


def test_the_named_seeds_have_the_promised_power():
    world = World(REAL, seed_effect=3.0)
    named = world.named_seeds(6.0, pilot_seeds=3, pilots=41)
    assert 0.75 <= world.rejections(named[20], 6.0, 1_000).overall <= 0.9


def test_two_seeds_that_agree_by_chance_give_no_less_than_the_images_do():
    """Real seeds, moved to one mean, so that nothing but their interaction shows their luck."""
    agreeing = [REAL[method, :2] - REAL[method, :2].mean(1, keepdims=True) for method in (0, 1)]
    gains = (agreeing[0] - agreeing[1]).mean(0)
    of_images = 1.96 * gains.std() / np.sqrt(len(gains))
    for parents in ("ab", ""):
        found = difference(*(system(*side, parents=parents) for side in agreeing))
        assert (found.high - found.low) / 2 > of_images


def test_a_row_takes_its_tables_spread_of_seeds_but_keeps_a_larger_one_of_its_own():
    images = np.linspace(0, 100, 2_000)
    deviations = (0.01, 2.0, 2.5, 6.0)
    table = as_table([system(images - each, images + each) for each in deviations])
    pool = 2 * np.mean(np.square(deviations))
    for row, variance in ((0, pool), (3, 2 * 6.0**2)):
        found = estimates(table[row])["CIDEr"]
        of_images = images.var(ddof=1) / len(images)
        total = of_images + variance / 2
        degrees = total**2 / (of_images**2 / 1_999 + (variance / 2) ** 2 / 4)
        expected = stats.t.ppf(0.975, degrees) * np.sqrt(total)
        assert found.high - found.score == pytest.approx(expected, rel=0.01)


def test_rows_of_the_same_checkpoints_add_no_degrees_of_freedom():
    rows = [system(*(REAL[0] + shift), parents="abc") for shift in (0, 0, 1, 2)]
    (pools,) = as_table([*rows, system(*REAL[1], parents="def")])[0].pools.values()
    assert (pools.of_scores.freedom, pools.of_gains.freedom) == (2 + 2, 2 * 2)


def test_runs_with_one_parent_are_paired_by_seed_in_any_order():
    images = np.linspace(0, 100, 50)
    starts, gains = np.array([0.0, 10.0, 25.0]), np.array([1.0, 1.3, 0.8])
    xe = system(*(images + start for start in starts), parents="abc")
    after = [images + end for end in starts + gains]
    paired = difference(system(*after[::-1], parents="cba"), xe)
    assert paired.p == pytest.approx(stats.ttest_rel(starts + gains, starts).pvalue)
    assert difference(system(*after, parents="def"), xe).p > 0.5


def test_seeds_narrow_an_interval_as_far_as_their_luck_averages_out():
    def width(*seeds):
        estimate = estimates(system(*seeds))["CIDEr"]
        return estimate.high - estimate.low

    centred = REAL[0] - REAL[0].mean(1, keepdims=True) + 50
    assert width(centred.mean(0)) < width(*centred) < width(centred[0])


def pilot(image_variance, variance=1.0, interaction=0.5):
    side = SeedSpread(count=3, variance=variance, interaction=interaction)
    pool = Pool(variance=variance, interaction=interaction, freedom=4)
    spread = Spread(images=1000, image_variance=image_variance, seeds=[side, side], pool=pool)
    return Pilot.of(spread)


def test_the_named_seeds_are_the_fewest_that_do():
    found = pilot(0.2)
    needs = found.needs(2.0)
    assert not needs.is_split_too_small
    assert found.with_seeds(needs.seeds - 1).power(2.0) < 0.8
    assert found.with_seeds(needs.seeds).power(2.0) >= 0.8
    assert found.power(found.detectable()) == pytest.approx(0.8, abs=0.01)


def test_a_split_that_is_too_small_is_answered_with_images():
    found = pilot(1.0)
    needs = found.needs(0.4)
    assert needs.is_split_too_small
    assert needs.images > 1000 * (2.8 / 0.4) ** 2
    assert found.with_images(needs.images).with_seeds(needs.seeds).power(0.4) >= 0.8


def test_no_answer_has_more_seeds_than_a_study_can():
    assert pilot(0.0, interaction=0.01).needs(0.01) is None
    assert 50 < pilot(0.0, interaction=0.4).needs(0.5).seeds <= 100


def test_the_spread_between_related_systems_is_the_snapshots():
    firsts = [row.scorings[""].by_seed[0][0] for row in STUDIES["cptr_table3"].rows]
    per_image = [100 * np.ravel(load(Scores, "scores", key).statistics["CIDEr"]) for key in firsts]
    deviations = [np.std(first - second) for first, second in combinations(per_image, 2)]
    assert np.median(deviations) == pytest.approx(RELATED_SYSTEMS_SD, abs=0.5)


@pytest.mark.parametrize(("margin", "words"), [(0.4, "could not"), (-1.3, "might"), (5, "could t")])
def test_what_5000_images_could_show(margin, words):
    note = reach_note(margin, is_online=False)
    assert note.startswith(f"Estimate: 5,000 test images {words}")
    assert "±0.9 to ±1.6" in note
