"""A paper's claim is supported only by a test of that claim."""

import pytest

from bench.config.schema import replaced
from bench.evidence.facts import Verdict
from bench.experiment.expand.rows import resolve_rows
from bench.experiment.measure.caveats import with_caveats
from bench.experiment.published import ServerResult, by_server, read_published
from bench.experiment.resources import Resources
from bench.experiment.study import load_study
from bench.experiment.table import KARPATHY_SPLIT
from bench.pipeline.outputs import albums_of
from bench.reporting.caveats import caveat_texts, finding
from bench.reporting.claims import claims_as_json, shown_claims
from bench.reporting.pages import render_sweep
from bench.reporting.published import difference_table
from bench.store.records import load_record
from bench.store.store import Store
from bench.store.workspace import Workspace
from bench.workspace.scaffold import create_workspace
from tests.helpers.earlier_study import CHECKOUT, DATA, STUDIES


@pytest.fixture
def paper(tmp_path):
    create_workspace(tmp_path, "paper")
    return tmp_path


def as_if_on_coco(root, name, typed=None, images=KARPATHY_SPLIT):
    """The committed table, as if the paper profile's settings had given its scores on COCO."""
    resources = Resources(Workspace.open("paper", root))
    study = load_study(resources.workspace.ablations, name)
    stored = STUDIES[name]
    rows = []
    runs = {}
    for place, today in enumerate(resolve_rows(study, {}, typed or {}, resources)):
        row = stored.rows[place]
        facts = ("departures", "unlike_paper", "settings", "stands_for")
        rows.append(replaced(row, **{fact: getattr(today.result, fact) for fact in facts}))
        if row.runs:
            source = replaced(row.source, stage=today.first_run.settings.stage)
            rows[-1] = replaced(rows[-1], source=source)
            run = load_record(Store(DATA), row.runs[0])
            runs[place] = [replaced(run, settings=today.first_run.settings)]
    data = replaced(stored.data, images=images)
    return replaced(stored, rows=rows, data=data, profile="paper"), runs


def judged(root, name, claim=0, **more):
    result, runs = as_if_on_coco(root, name, **more)
    ahead = Verdict(claim=result.claims[claim], verdict="supported", showed="supported")
    verdict = with_caveats(ahead, result, runs)
    return verdict.verdict, finding(verdict, result)


@pytest.mark.parametrize("name", ["fpdt_table2", "fpdt_table3", "cptr_table3"])
def test_the_papers_own_experiment_can_support_its_claim(paper, name):
    assert judged(paper, name) == ("supported", "ahead")


@pytest.mark.parametrize(
    ("name", "typed", "instead"),
    [
        ("fpdt_table2", {"stage": "xe"}, "no SCST"),
        ("fpdt_table2", {"xe.epochs": 2}, "another recipe"),
        ("cptr_table3", {"stage": "scst"}, "another last phase"),
        ("cptr_table3", {"vit.frozen": True}, "a frozen encoder"),
        ("cptr_table3", {"data.train_images": 1500}, "1,500 training images"),
        ("cptr_table2", {}, "other features"),  # no semantic graphs, and our own parser's
        ("fpdt_components", {}, "no SCST"),
    ],
)
def test_anything_else_says_what_it_was(paper, name, typed, instead):
    assert judged(paper, name, typed=typed) == ("inconclusive", f"ahead, with {instead}")


def test_what_a_study_without_a_published_table_varies_is_the_claim(paper):
    assert judged(paper, "fpdt_components", typed={"stage": "scst"}) == ("supported", "ahead")


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("params.yaml", "It needs GPUs.", "It needs GPUs.\n    models: {fpdt: {heads: 4}}"),
        ("ablations/fpdt_table2.yaml", "rows:", "set: {xe.epochs: 1}\nrows:"),
        (
            "ablations/fpdt_table2.yaml",
            "model: xtransformer",
            "model: xtransformer, set: {xe.epochs: 1}",
        ),
    ],
)
def test_it_does_not_matter_which_layer_changed_the_recipe(paper, file, old, new):
    (paper / file).write_text((paper / file).read_text().replace(old, new))
    assert judged(paper, "fpdt_table2") == ("inconclusive", "ahead, with another recipe")


def test_other_data_is_no_test(paper):
    images = {"train": 6_000, "val": 1_000, "test": 1_000}
    assert judged(paper, "fpdt_table2", images=images) == ("inconclusive", "ahead, on flickr8k")


def test_features_that_saw_the_test_images_give_no_verdict_and_no_difference(paper):
    typed = {"imported.path": None}
    verdict, found = judged(paper, "fpdt_table2", typed=typed)
    assert (verdict, found.startswith("without a verdict")) == ("inconclusive", True)
    for changes, is_compared in (({}, True), (typed, False)):
        result, _ = as_if_on_coco(paper, "fpdt_table2", changes)
        published = read_published(paper / "ablations/published.csv", result.published)
        cells = difference_table(result, published).rows[-1].cells
        assert any(isinstance(cell, float) for cell in cells) == is_compared


def test_measured_minus_published_can_be_read_in_a_browser(paper, page):
    result, _ = as_if_on_coco(paper, "fpdt_table2")
    page.goto(render_sweep(result, albums_of(Workspace.open("paper", paper))).as_uri())
    measured = result.rows[-1].measured[""].scores["CIDEr"].score
    published = page.locator("section.published tbody tr:last-child [data-metric=CIDEr]")
    difference = page.locator("section.difference tbody tr:last-child [data-metric=CIDEr]")
    expected = measured - float(published.inner_text())
    assert float(difference.inner_text()) == pytest.approx(expected, abs=0.051)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_an_online_claim_takes_the_servers_scores_and_those_have_no_interval():
    result = STUDIES["fpdt_table1"]
    verdict = result.verdicts[0]
    servers = [
        ServerResult(label="", profile="", runs=row.runs[:1], scores={"c5": {"CIDEr": 120.0 + at}})
        for at, row in enumerate(result.rows)
    ]
    assert by_server(verdict, result, servers[1:]).verdict == "not run"
    found = by_server(verdict, result, servers)
    assert (found.verdict, str(found.difference)) == ("inconclusive", "+1.00")


def test_our_own_claims_say_what_holds_of_all_their_rows():
    def caveats(name, claim):
        return " ".join(caveat_texts(STUDIES[name].verdicts[claim], STUDIES[name]))

    assert "not its paper's recipe" in caveats("scst", 0)
    assert "scst.baseline = leave_one_out (recipe: greedy)" in caveats("scst", 0)
    assert "may have seen these photos in its pretraining: SigLIP-base." in caveats("encoders", 1)
    assert "may have seen" not in caveats("encoders", 0)


def test_the_json_tells_the_papers_claims_from_ours():
    workspace = Workspace.open("flickr8k", CHECKOUT)
    shown = [
        each for name in ("fpdt_table2", "scst") for each in shown_claims(STUDIES[name], workspace)
    ]
    theirs, ours, _ = claims_as_json(shown)
    assert (theirs["paper"], theirs["verdict"]) == ("FPDT", "inconclusive")
    assert theirs["finding"].startswith("ahead, on flickr8k with 1,500 training images")
    assert (ours["paper"], ours["verdict"]) == (None, "supported")
