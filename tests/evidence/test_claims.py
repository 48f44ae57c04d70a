import csv

import numpy as np
import pytest
from bs4 import BeautifulSoup

from bench.config.params import BUNDLED
from bench.evidence.facts import Claim
from bench.evidence.verdicts import judge
from bench.experiment.study import load_study
from bench.experiment.table import StudyResult
from bench.reporting import caveats
from tests.helpers.steps import expanded
from tests.helpers.systems import system

NOISE = np.tile([-1.0, 1.0], 200)


def verdict(margins, half_width, within=None, is_fixed=True):
    """For a row that leads others by these margins, with one 95% half-width or one for each."""
    rows = [np.full(400, 50.0)]
    for gap, width in np.broadcast(margins, half_width):
        rows.append(50 - gap + NOISE * width * 20 / 1.966)
    systems = [system(row, is_fixed=is_fixed) for row in rows]
    return judge(Claim(text="", row="", within=within), list(range(len(rows))), systems)


@pytest.mark.parametrize(
    ("margins", "half_width", "within", "expected"),
    [
        ([1.1], 1, None, "supported"),
        ([0.9], 1, None, "inconclusive"),
        ([-0.9], 1, None, "inconclusive"),
        ([-1.1], 1, None, "contradicted"),
        ([9, 0.9, 9], 1, None, "inconclusive"),
        ([9, -1.1, 9, 9], 1, None, "inconclusive"),  # one of four may be that low by chance
        ([9, -1.4, 9, 9], 1, None, "contradicted"),
        ([0.4, -0.4], 0.5, 1.0, "supported"),
        ([0.0], 1.5, 1.0, "inconclusive"),  # a large p is not enough
        ([0.1, -0.7], 0.5, 1.0, "inconclusive"),
        ([0.1, -1.7], 0.5, 1.0, "contradicted"),
        ([1.7], 0.5, 1.0, "contradicted"),
    ],
)
def test_verdicts(margins, half_width, within, expected):
    found = verdict(margins, half_width, within)
    assert found.verdict == expected
    decisive = max(margins, key=abs) if within else min(margins)
    assert abs(found.difference.difference) == pytest.approx(abs(decisive))
    assert margins[found.rows[1] - 1] == pytest.approx(found.difference.difference)


@pytest.mark.parametrize(
    ("margins", "half_widths", "within", "expected", "shown"),
    [
        ([9, 13], [1, 10], None, "supported", 9),
        ([4, -0.3], [10, 1], None, "inconclusive", -0.3),
        ([2, 4], [1, 10], None, "inconclusive", 4),  # the first is decided, and explains nothing
        ([0.1, -0.9], [5, 1], 1.0, "inconclusive", -0.9),
    ],
)
def test_the_margin_is_over_the_strongest_rival_and_not_the_noisiest(
    margins, half_widths, within, expected, shown
):
    found = verdict(margins, half_widths, within)
    assert (found.verdict, found.difference.difference) == (expected, pytest.approx(shown))


@pytest.mark.parametrize(
    ("margin", "within", "finding"),
    [
        (252, None, "ahead, on one seed"),
        (-3.7, None, "behind, on one seed"),
        (0.55, None, "a toss-up, within ±1.6, on one seed"),
        (0.5, 2, "close, on one seed"),
        (4, 2, "apart, on one seed"),
    ],
)
def test_one_seed_decides_nothing_but_says_what_it_showed(margin, within, finding):
    found = verdict([margin], 1, within, is_fixed=False)
    assert (found.verdict, found.reason, caveats.outcome(found)) == (
        "inconclusive",
        "one seed",
        finding,
    )
    assert (found.overturning_sd is None) == finding.startswith("a toss-up")


def test_the_overturning_spread_is_the_one_that_widens_the_interval_to_zero():
    deviation = verdict([5], 1, is_fixed=False).overturning_sd
    assert 1.96 * np.sqrt((1 / 1.96) ** 2 + 2 * deviation**2) == pytest.approx(5, abs=0.02)


def test_one_rival_with_seeds_can_contradict_a_claim_but_not_support_it():
    def seeds(level):
        return system(*(level + shift + NOISE for shift in (-0.1, 0, 0.1)))

    claim, lone = Claim(text="", row=""), system(10 - NOISE)
    assert judge(claim, [0, 1], [seeds(50), seeds(40)]).verdict == "supported"
    assert judge(claim, [0, 1, 2], [seeds(50), seeds(40), lone]).verdict == "inconclusive"
    assert judge(claim, [0, 1, 2], [seeds(50), seeds(60), lone]).verdict == "contradicted"


def test_a_claim_with_a_row_that_was_not_measured_is_not_run():
    measured = [system(50 + NOISE), system(NOISE + 1), None]
    assert judge(Claim(text="", row=""), [0, 1, 2], measured).verdict == "not run"


def test_the_shipped_claims_margins_follow_from_the_published_numbers(resources):
    with (BUNDLED / "ablations/published.csv").open() as file:
        numbers = [n for n in csv.DictReader(file) if n["metric"] == "CIDEr"]
    margins = {}
    for name in (f"{paper}_table{n}" for paper in ("cptr", "fpdt") for n in (1, 2, 3)):
        study = load_study(resources.workspace.ablations, name)
        result = expanded(resources, name).outline
        own = [n for n in numbers if f"{n['paper'].lower()}_table{n['table']}" == name]
        for claim in study.claims:
            values = {
                n["row"]: float(n["value"]) for n in own if n["refs"] == (claim.references or "c5")
            }
            first, *others = (values[result.rows[place].name] for place in result.rows_of(claim))
            gaps = [first - other for other in others]
            margins[claim.published] = round(max(gaps) if claim.within else min(gaps), 1)
    odd = {"45.5 to 110.6": 65.1, "all within 0.7": 0.7, "M2 is 0.3 higher": -0.3}
    assert margins == {text: odd.get(text) or float(text.split()[0]) for text in margins}
    assert len(margins) == 11


@pytest.mark.long
def test_a_users_claim_is_judged_and_shown(workspace, bench):
    study = "extends: base\ntitle: T\nmodel: fpdt\n"
    study += "rows: [{id: a, set: {t: 0.1}}, {label: B, set: {xe.lr: 1e-9}}]\n"
    (workspace / "ablations/mine.yaml").write_text(study + "claims: [{text: Mine, row: A}]")
    assert "Unknown row in a claim" in bench("ablate", "mine").err
    (workspace / "ablations/mine.yaml").write_text(study + "claims: [{text: Mine, row: a}]")
    first, second = (row["scores"]["CIDEr"] for row in bench("ablate", "mine", "--json").json)
    (path,) = workspace.glob("reports/sweeps/*/result.json")
    (found,) = StudyResult.load(path).verdicts
    assert found.difference.difference == pytest.approx(first - second)
    page = BeautifulSoup(path.with_name("index.html").read_text(), "html.parser")
    assert page.select_one(".verdict").text == found.verdict != "not run"
    assert "no evidence about the papers" in page.text
