import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bench.errors import UserError
from bench.evidence.power import UNRELATED_SYSTEMS_SD
from bench.evidence.statistics import differences, estimates, resample
from bench.evidence.variance import holm
from bench.metrics.scorer import Scorer
from bench.metrics.systems import Judging
from bench.store.records import OFFICIAL_COLUMNS
from tests.helpers.systems import aggregated, scores_of, system

REPLICATIONS = 2000


@pytest.fixture(scope="module")
def karpathy(real_data):
    folder = real_data / "scoring"
    scoring = Judging(folder / "karpathy_test_refs.json", None, "test", None)
    systems = scoring.score(folder / "puret.json", folder / "sparse_ort.json")
    return [each.seeds[0] for each in systems]


def test_resampled_scores_are_pycocoevalcaps_scores_of_the_resample():
    """With whole matches, empty captions, stems and synonyms, which METEOR each treats apart."""
    rng, text = np.random.default_rng(0), "a the dog dogs runs running on big large"
    words = text.split()
    references = [
        [" ".join(rng.choice(words, rng.integers(1, 8))) for _ in "abc"] for _ in range(40)
    ]
    captions = [" ".join(rng.choice(words, rng.integers(0, 8))) for _ in references]
    captions[:5] = [texts[1] for texts in references[:5]]
    whole = Scorer().score(list(map(str, range(40))), captions, references)
    assert aggregated(whole.statistics) == pytest.approx(whole.scores, abs=1e-9)

    rows = rng.integers(40, size=40)
    again = Scorer().score(whole.images, [captions[r] for r in rows], [references[r] for r in rows])
    ours = aggregated({name: np.array(table)[rows] for name, table in whole.statistics.items()})
    del (
        ours["CIDEr"],
        again.scores["CIDEr"],
    )  # a resample keeps the whole set's document frequencies
    assert ours == pytest.approx(again.scores, abs=1e-9)


def test_with_one_seed_a_mean_gets_the_paired_t_test():
    rng = np.random.default_rng(0)
    a = rng.normal(100, 40, 30)
    b = a + rng.normal(-3, 10, 30)
    expected, ours = stats.ttest_rel(a, b), differences(system(a), system(b))["CIDEr"]
    assert (ours.low, ours.high) == pytest.approx(expected.confidence_interval(), abs=0.06)
    assert ours.p == pytest.approx(expected.pvalue, rel=0.1)
    assert ours == differences(system(a), system(b))["CIDEr"]
    assert estimates(system(a))["CIDEr"].deviation is None


def test_when_only_seeds_vary_and_alike_it_is_students_test():
    images, a, b = np.linspace(50, 150, 20), [3.0, 5.5, 4.0], [-1.0, 0.0, 1.5]
    first, second = (system(*(images + shift for shift in seeds)) for seeds in (a, b))
    expected, ours = stats.ttest_ind(a, b), differences(first, second)["CIDEr"]
    assert (ours.low, ours.high, ours.p) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )
    several, one = estimates(first)["CIDEr"], estimates(system(images + np.mean(a)))["CIDEr"]
    assert (several.score, several.deviation) == pytest.approx((one.score, np.std(a, ddof=1)))
    assert several.low < one.low < one.high < several.high


def test_pairing_goes_by_image_and_not_by_position():
    first = scores_of({"CIDEr": np.arange(9.0)[:, None]})
    backwards = {"images": first.images[::-1], "statistics": {"CIDEr": np.arange(9.0)[::-1, None]}}
    found = differences(resample([first]), resample([first.model_copy(update=backwards)]))
    assert found["CIDEr"].model_dump() == {"difference": 0, "low": 0, "high": 0, "p": 1}
    with pytest.raises(UserError, match="same images"):
        differences(system([1, 2]), system([1, 2, 3]))
    assert estimates(system([5]))["CIDEr"].low is None


@given(st.lists(st.floats(0, 1), max_size=8))
def test_holm_rejects_what_the_step_down_procedure_does(p_values):
    ranked = sorted(p_values)
    passed = [p * (len(ranked) - rank) < 0.3 for rank, p in enumerate(ranked)]
    rejected = ranked[: [*passed, False].index(False)]
    assert [p < 0.3 for p in holm(p_values)] == [p in rejected for p in p_values]


def test_two_real_systems(karpathy):
    for scores in karpathy:
        assert aggregated(scores.statistics) == pytest.approx(scores.scores, abs=1e-9)
    found = differences(*(resample([scores]) for scores in karpathy))["CIDEr"]
    assert found.difference == pytest.approx(7.10, abs=0.005)
    assert 1.5 < (found.high - found.low) / 2 < 1.8
    gaps = 100 * np.subtract(*(scores.statistics["CIDEr"] for scores in karpathy))
    assert gaps.std() == pytest.approx(UNRELATED_SYSTEMS_SD, abs=0.5)


def true_null(karpathy, rng, images):
    """Two systems that are equally good: a coin shares out each drawn image's two captions."""
    rows, coin = rng.integers(5000, size=images), rng.integers(2, size=images)
    return [
        {name: both[side, rows] for name, both in karpathy.items()} for side in (coin, 1 - coin)
    ]


def stacked(karpathy, families):
    return {name: np.array([s.statistics[name] for s in karpathy]) for name in families}


def test_a_true_null_is_rejected_five_times_in_a_hundred(karpathy):
    rng, tables = np.random.default_rng(0), stacked(karpathy, karpathy[0].statistics)
    rejections = dict.fromkeys(OFFICIAL_COLUMNS, 0)
    for _ in range(REPLICATIONS):  # with fewer resamples, for speed; the next test has them all
        pair = (resample([scores_of(side)], 200) for side in true_null(tables, rng, 200))
        for metric, difference in differences(*pair).items():
            rejections[metric] += difference.p < 0.05
    rates = {metric: count / REPLICATIONS for metric, count in rejections.items()}
    print("Rejection rates:", rates)
    assert all(0.03 <= rate <= 0.07 for rate in rates.values()), rates


@pytest.mark.parametrize(("seeds", "noise"), [(1, 0), (3, 0.5), (3, 2), (3, 5), (3, 20)])
def test_nor_more_often_with_three_noisy_seeds(karpathy, seeds, noise):
    """Each replication is one "metric", so that all share one pass of 10,000 resamples."""
    rng, tables = np.random.default_rng(0), stacked(karpathy, ["CIDEr"])
    nulls = [true_null(tables, rng, 500) for _ in range(REPLICATIONS)]

    def seed(side):
        noisy = (null[side]["CIDEr"] + rng.normal(0, noise / 100) for null in nulls)
        return scores_of({str(number): values for number, values in enumerate(noisy)})

    found = differences(*(resample([seed(side) for _ in range(seeds)]) for side in (0, 1)))
    rate = np.mean([difference.p < 0.05 for difference in found.values()])
    print(f"Rejection rate with {seeds} seeds and noise {noise}:", rate)
    assert 0.03 <= rate <= 0.07


def test_an_interval_stays_on_its_metrics_scale():
    seeds = [scores_of({"ROUGE-L": np.full((5, 1), share)}) for share in (0.9, 0.99)]
    estimate = estimates(resample(seeds))["ROUGE-L"]
    assert (estimate.low < 50, estimate.high) == (True, 100)
