"""`bench ablate --decide`, and the seeds that a row gets."""

from datetime import timedelta

import numpy as np
import pytest

from bench.api.sweeps import _seconds
from bench.config.schema import replaced
from bench.errors import UserError
from bench.evidence.facts import Claim
from bench.evidence.rounds import MOST_SEEDS, aim_at, next_seeds
from bench.evidence.statistics import as_table
from bench.evidence.verdicts import judge
from bench.experiment.deciding import plan_rounds, price, seeds_of
from bench.experiment.measure.analysis import analyse
from bench.experiment.table import StudyResult
from bench.metrics.registry import metrics_of
from bench.progress import duration
from bench.reporting.claims import shown_claims
from bench.store.store import Store
from bench.store.workspace import Workspace
from tests.helpers.earlier_study import CHECKOUT, DATA, STUDIES
from tests.helpers.steps import expanded
from tests.helpers.systems import system
from tests.helpers.tables import with_row

NOISE = np.tile([-1.0, 1.0], 200)


def aim(margins, of_images=0.3, within=None):
    """For a row that leads others by these margins, where two seeds differ by 3."""
    rows = [np.full(400, 50.0), *(50 - gap + 20 * of_images * NOISE for gap in margins)]
    table = as_table([system(row - 1.5, row + 1.5) for row in rows])
    verdict = judge(Claim(text="", row="", within=within), list(range(len(rows))), table)
    assert verdict.is_open
    return aim_at(verdict)


def test_the_aim_is_the_measured_margin_and_only_open_comparisons_get_seeds():
    found = aim([40, 5, 3])
    assert found.seeds.keys() == {1, 2}
    assert 3 <= found.seeds[1] < found.seeds[2] < MOST_SEEDS


def test_one_rival_that_is_ahead_is_enough_to_settle_a_claim():
    assert aim([3, -3, -5]).seeds.keys() == {2}


def test_a_claim_that_rows_are_close_aims_at_the_distance_from_its_bound():
    assert aim([0.5], within=4).seeds == aim([3.5]).seeds


@pytest.mark.parametrize(
    ("margins", "of_images", "obstacle"),
    [([2], 1.0, "images"), ([5, 2], 1.0, "images"), ([0.9], 0.1, "seeds")],
)
def test_a_margin_that_is_too_small_gets_no_seeds(margins, of_images, obstacle):
    found = aim(margins, of_images)
    assert (found.obstacle, found.seeds) == (obstacle, {})
    assert found.margin == pytest.approx(min(margins))


def test_a_round_grows_by_half_at_least_and_threefold_at_most():
    assert [next_seeds(*each) for each in ((2, 5), (2, 20), (10, 11), (25, 30))] == [5, 6, 15, 30]


@pytest.fixture(scope="module")
def open_claim():
    """FPDT's components, with a claim that three seeds leave open and more would settle."""
    claim = Claim(text="The grid helps", row="FPDT", against=["Regions only"])
    result = replaced(STUDIES["fpdt_components"], claims=[claim])
    return analyse(result, Store(DATA), metrics_of(None))


def test_the_plan_has_the_claims_rows_alone_and_keeps_to_the_budget(open_claim):
    before = seeds_of(open_claim)
    rounds = plan_rounds(open_claim)
    assert {place for place in before if rounds[-1].seeds[place] > before[place]} == {0, 4}
    both = open_claim.rows[0].seconds + open_claim.rows[4].seconds
    added = rounds[-1].seeds[0] - 3
    assert sum(each.seconds for each in rounds) == pytest.approx(added * both)
    assert [each.seeds[4] for each in plan_rounds(open_claim, 2.5 * both)] == [5]
    assert plan_rounds(open_claim, 0.9 * both) == []


def test_the_page_has_the_command_with_a_budget_that_covers_its_cost(open_claim):
    workspace = Workspace.open("flickr8k", CHECKOUT)
    (shown,) = shown_claims(open_claim, workspace)
    seconds = sum(each.seconds for each in plan_rounds(open_claim))
    assert shown.command == "bench ablate fpdt_components --profile flickr8k --decide"
    assert shown.advice.startswith(f"About {duration(seconds)} of training")
    (later,) = shown_claims(replaced(open_claim, spent=5 * 3600 + 1 - seconds), workspace)
    assert later.command == f"{shown.command} --budget 6h"


def test_a_phase_that_two_rows_share_is_priced_once():
    result = STUDIES["scst"]
    before = seeds_of(result)
    assert price(before, before | {0: 4, 1: 4}, result) == pytest.approx(result.rows[1].seconds)


def test_seeds_that_were_added_after_a_look_take_a_stricter_test(open_claim):
    later = analyse(with_row(open_claim, 4, has_added_seeds=True), Store(DATA), metrics_of(None))
    (first,), (second,) = open_claim.verdicts, later.verdicts
    assert (first.confidence, second.confidence) == (0.95, 0.99)
    assert second.difference.low < first.difference.low - 1
    assert second.has_caveat("added_seeds")
    assert later.rows[4].measured[""].holm_p > open_claim.rows[4].measured[""].holm_p


@pytest.mark.parametrize("budget", ["90m", "1.5h", "1h 30min", "1.5H", timedelta(minutes=90)])
def test_a_budget_as_people_type_it(budget):
    assert _seconds(budget) == 5400


@pytest.mark.parametrize("budget", ["2", "1,5h", "-1h", "0h", "soon", "", "nan", 7200])
def test_a_budget_that_is_no_time_is_refused(budget):
    with pytest.raises(UserError, match="a time such as 2h"):
        _seconds(budget)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["scst", "--budget", "1h"], "goes with --decide"),
        (["--decide", "--grid", "t=0.1,0.2"], "takes a study with claims"),
        (["fpdt_threshold", "--decide"], "has no claims"),
    ],
)
def test_decide_refuses_what_has_no_claims(workspace, bench, arguments, words):
    refused = bench("ablate", *arguments)
    assert (refused.status, words in refused.err) == (2, True)


def test_a_row_takes_seeds_unless_it_is_not_trained_here(workspace, resources):
    study = workspace / "ablations/mine.yaml"
    study.write_text("title: T\nmodel: fpdt\nseeds: 2\nrows: [{id: a, seeds: 5}, {set: {t: 0.1}}]")
    rows = expanded(resources, "mine").outline.rows
    assert [(len(row.runs), row.has_added_seeds) for row in rows] == [(5, True), (2, False)]
    study.write_text("title: T\nrows: [{predictions: a.json, seeds: 5}]")
    with pytest.raises(UserError, match="trained here"):
        expanded(resources, "mine")


def test_a_rows_seeds_can_hold_in_one_profile_alone(workspace, resources):
    study = workspace / "ablations/mine.yaml"
    rows = "[{seeds: {tiny: 5, paper: 9}}, {set: {t: 0.1}, seeds: {flickr8k: 9}}]"
    study.write_text(f"title: T\nmodel: fpdt\nseeds: 2\nrows: {rows}")
    rows = expanded(resources, "mine").outline.rows
    assert [(len(row.runs), row.has_added_seeds) for row in rows] == [(5, True), (2, False)]
    for seeds, message in (("{tinny: 5}", "Did you mean"), ("{tiny: 0}", "seeds")):
        study.write_text(f"title: T\nmodel: fpdt\nrows: [{{seeds: {seeds}}}]")
        with pytest.raises(UserError, match=message):
            expanded(resources, "mine")


def test_a_single_model_takes_the_seeds_of_its_ensembles(resources):
    ensembles = {row.model: row.runs for row in expanded(resources, "fpdt_table3").outline.rows}
    for row in expanded(resources, "fpdt_table2").outline.rows:
        assert row.runs == ensembles.get(row.model, row.runs[:1])
        assert not row.has_added_seeds
    # More seeds of FPDT's SCST than of its XE would undo their pairing.
    assert [row.seeds for row in expanded(resources, "scst").outline.rows] == [1] * 4


STUDY = """
extends: base
title: T
model: fpdt
rows:
  - {id: a, label: A}
  - {id: b, label: B, set: {xe.lr: 1e-9}}
  - {id: c, label: C, set: {t: 0.1}}
claims: [{text: Mine, row: a, against: [b]}]
"""


@pytest.mark.long
def test_it_trains_what_its_dry_run_named_and_the_study_file_repeats_it(workspace, bench):
    def runs():
        return {each["run"] for each in bench("runs", "--json").json}

    def verdicts(name):
        results = map(StudyResult.load, workspace.glob(f"reports/sweeps/*-{name}-*/result.json"))
        return max(results, key=lambda each: each.rows[0].seeds).verdicts

    (workspace / "ablations/mine.yaml").write_text(STUDY)
    assert "priced only once" in bench("ablate", "mine", "--decide", "--dry-run").err
    bench("ablate", "mine")
    pilot = runs()
    planned = bench("ablate", "mine", "--decide", "--dry-run", "--json").json
    assert [(row["seeds"], row["seconds"] > 0) for row in planned] == [
        (3, True),
        (3, True),
        (1, False),
    ]
    assert runs() == pilot

    assert "No seeds were added" in bench("ablate", "mine", "--decide", "--budget=1ms").out
    budget = f"--budget={sum(row['seconds'] + 0.1 for row in planned):.1f}s"
    decided = bench("ablate", "mine", "--decide", budget, "--json").json
    assert [row["run"] for row in decided] == [row["run"] for row in planned]
    assert runs() == {run for row in planned for run in row["run"].split()}
    assert "  a: `seeds: {tiny: 3}`" in decided[0]["notes"]

    again = bench("ablate", "mine", "--decide", budget, "--json").json
    assert [(row["run"], row["cached"]) for row in again] == [(row["run"], True) for row in decided]

    kept = STUDY.replace("label: A", "label: A, seeds: {tiny: 3}").replace(
        "label: B", "label: B, seeds: 3"
    )
    (workspace / "ablations/kept.yaml").write_text(kept)
    assert all(row["cached"] for row in bench("ablate", "kept", "--json").json)
    assert verdicts("kept") == verdicts("mine")
