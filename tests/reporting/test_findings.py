"""A study's finding is filled in from its results, or withheld."""

import pytest
from bs4 import BeautifulSoup

from bench.config.schema import replaced
from bench.reporting.claims import shown_claims
from bench.reporting.findings import shown_finding
from tests.helpers import earlier_study
from tests.helpers.snapshot import FOLDER, STUDIES


def shown(resources, name, **changes):
    result = earlier_study.STUDIES[name]
    result = replaced(result, finding=replaced(result.finding, **changes))
    return shown_finding(result, shown_claims(result, resources.workspace))


def test_its_blanks_are_the_tables_own_figures(resources):
    result = earlier_study.STUDIES["scst"]
    text = "{cptr}; {cptr.verdict}; {cptr.rival}; {CPTR, SCST}"
    found = shown(resources, "scst", text=text)
    gain = result.verdicts[0].difference
    score = result.rows[1].measured[""].scores["CIDEr"]
    assert found.text.split("; ") == [
        f"{gain.difference:+.1f} [{gain.low:+.1f}, {gain.high:+.1f}]",
        "supported",
        "CPTR, XE",
        f"{score.score:.1f} [{score.low:.1f}, {score.high:.1f}]",
    ]
    assert found.basis == "test split, 1,500 training images, 3 seeds"


@pytest.mark.parametrize("needed", ["toss-up", "behind", "contradicted"])
def test_it_is_withheld_once_a_claim_comes_out_otherwise(resources, needed):
    found = shown(resources, "scst", holds_if={"cptr": needed, "fpdt": "supported"})
    assert not found.text
    assert f"to be {needed}, and that is ahead" in found.withheld


@pytest.mark.parametrize(
    ("finding", "message"),
    [
        ("{text: 'By {nothing}.'}", "nothing"),
        ("{text: 'By {deep}.'}", "holds_if"),
        ("{text: It is., holds_if: {other: supported}}", "other"),
    ],
)
def test_a_sentence_that_nothing_backs_is_refused_before_training(
    workspace, bench, finding, message
):
    (workspace / "ablations/mine.yaml").write_text(
        "extends: base\nmodel: cptr\nrows: [{label: A}, {label: B, set: {decoder_layers: 2}}]\n"
        f"claims: [{{id: deep, text: Depth helps, row: B}}]\nfinding: {finding}\n"
    )
    outcome = bench("ablate", "mine")
    assert (outcome.status, message in outcome.err) == (2, True)
    assert not (workspace / ".store/checkpoints").exists()


def test_an_interval_of_99_percent_says_so_wherever_it_stands(resources):
    result = STUDIES["end_to_end"]
    later, usual = (verdict.difference for verdict in result.verdicts[:2])
    assert [verdict.confidence for verdict in result.verdicts[:2]] == [0.99, 0.95]

    def expected(digits):
        def ends(margin):
            return f"{margin.low:+.{digits}f}, {margin.high:+.{digits}f}]"

        return [f"[99%: {ends(later)}", f"[{ends(usual)}"]

    page = BeautifulSoup((FOLDER / "index.html").read_text("utf-8"), "html.parser")
    for place, digits in [(".findings", 1), (".forest .figures", 1), (".claims .margin", 2)]:
        text = " ".join(each.text for each in page.select(place))
        assert all(interval in text for interval in expected(digits)), place
    printed = " ".join(map(str, shown_claims(result, resources.workspace)))
    assert all(interval in printed for interval in expected(2))
    assert "3 to 10 seeds" in page.select_one(".findings").text


def test_the_main_finding_is_on_the_first_screen(page):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto((FOLDER / "index.html").as_uri())
    first, second = page.locator(".findings li").all()[:2]
    assert first.inner_text().startswith("Pretraining matters when CPTR is trained end to end")
    assert second.inner_text().startswith("Without its ViT, CPTR shows no lead.")
    box = second.bounding_box()
    assert box["y"] + box["height"] < 800


def test_the_figures_are_linked_and_a_missing_one_says_so():
    links = BeautifulSoup((FOLDER / "index.html").read_text("utf-8"), "html.parser").select(
        ".figures-links a"
    )
    assert links
    for link in links:
        name = link["href"].removesuffix(".html#figures")
        assert ("missing" in link.next_sibling) == (not STUDIES[name].figures)
        assert 'id="figures"' in (FOLDER / f"{name}.html").read_text("utf-8")
