import csv

import pytest

from bench.config.params import BUNDLED
from bench.evidence.facts import Estimate
from bench.experiment.table import KARPATHY_SPLIT, DataSummary, Measured
from tests.helpers.steps import expanded
from tests.helpers.tables import TABLES, quoted, render, result_of, with_row

with (BUNDLED / "ablations/published.csv").open() as file:
    PUBLISHED = list(csv.DictReader(file))


def cells(page, section):
    rows = page.select(f"section.{section} tbody tr:has(td)")
    return [[next(cell.strings) for cell in row.select("td")] for row in rows]


@pytest.mark.parametrize(("paper", "number"), TABLES)
def test_a_table_keeps_the_papers_rows_and_columns_and_its_numbers_apart(resources, paper, number):
    numbers = [n for n in PUBLISHED if (n["paper"], int(n["table"])) == (paper, number)]
    result = result_of(resources, f"{paper.lower()}_table{number}")
    rows = list(dict.fromkeys((n["row"], n["group"]) for n in numbers))
    assert [(row.name, row.group) for row in result.rows] == rows
    assert set(result.metrics) == {n["metric"] for n in numbers}
    assert {row.source.stage for row in result.rows if row.runs} == {n["stage"] for n in numbers}
    sizes = {len(row.runs) // row.seeds for row in result.rows if row.runs}
    assert sizes == {int(numbers[0]["ensemble"] or 1)}

    page = render(result)
    printed = [cell for row in cells(page, "published") for cell in row if cell != "-"]
    assert printed == [n["value"] for n in numbers]
    assert [set(shown) for shown in cells(page, "measured")] == [{"11.1"}] * len(rows)
    assert ("SPICE was not computed" in page.text) == ("SPICE" in result.metrics)
    assert not page.select("section.difference")


@pytest.mark.long
def test_footnotes_say_how_each_row_departs_from_its_original(resources, bench):
    page = render(result_of(resources, "cptr_table2"))
    notes = [item.text for item in page.select("section.measured .footnotes ol li")]
    marks = {}
    for mark in page.select("section.measured sup"):
        marks[mark.parent.span.text] = [link.text for link in mark.select("a")]
        assert all(page.select_one(link["href"]) for link in mark.select("a"))
    listed = {model["name"]: model["departures"] for model in bench("models", "--json").json}
    for label, model, word in [
        ("LBPF", "lbpf", "reconstruction"),
        ("ETA", "eta", "reconstruction"),
        ("SGAE", "sgae", "rule-based parser"),
        ("GCN-LSTM", "gcn_lstm", "without the images' semantic graphs"),
    ]:
        (note,) = [notes[int(n) - 1] for n in marks[label] if word in notes[int(n) - 1]]
        assert note in listed[model]
    assert not any("reconstruction" in notes[int(n) - 1] for n in marks["Up-Down"])


@pytest.mark.parametrize(
    ("study", "flagged"),
    [
        ("cptr_table1", ["116.0"]),
        ("fpdt_table1", ["116.7"]),
        ("cptr_table2", ["55.7"]),
        ("fpdt_table2", ["57.7"]),
        ("fpdt_table3", []),
    ],
)
def test_the_cells_on_which_the_papers_disagree_are_flagged(resources, study, flagged):
    section = render(result_of(resources, study)).select_one("section.published")
    assert [mark.previous for mark in section.select(".mark")] == flagged
    assert ("CPTR prints" in section.text and "FPDT prints" in section.text) == bool(flagged)


def test_the_best_of_each_column_is_bold_and_a_significant_cider_is_marked(resources):
    result = result_of(resources, "fpdt_table3")
    for row, score, p in zip(result.rows, (30.04, 29.96, 29.9), (0.049, 0.05, None), strict=False):
        cider = Estimate(score=score, low=0, high=99, deviation=None)
        row.measured[""] = Measured(scores={"CIDEr": cider}, holm_p=p)
    page = render(result)
    ciders = [row.select("td")[4] for row in page.select("section.measured tbody tr")]
    assert [cell.get("class") for cell in ciders[:4]] == [["best"], ["best"], None, None]
    assert [bool(cell.select(".mark")) for cell in ciders[:4]] == [True, False, False, False]
    assert page.select_one("section.published td.best").text == "82.0"  # M2's, not FPDT's


def test_a_table_names_the_training_images_that_its_rows_used(resources):
    counts = [
        expanded(resources, "fpdt_threshold", typed).outline.data.images["train"]
        for typed in ({}, {"data.train_images": 8})
    ]
    assert counts == [16, 8]


def test_a_row_without_a_model_is_shown_as_not_run(resources, workspace):
    (workspace / "ablations/mine.yaml").write_text("title: T\nrows: [{label: Theirs}]")
    assert cells(render(result_of(resources, "mine")), "measured") == [["not run"]]


def test_stand_ins_are_shown_beside_the_papers_values(resources):
    page = render(result_of(resources, "cptr_table3"))
    last = page.select("section.measured tbody tr")[-1]
    assert [cell.text for cell in last.select("th")][1:] == ["48 (for 384)", "4", "16 (for 768)"]
    assert "The ViT is frozen" in page.text


@pytest.mark.parametrize(
    ("study", "profile", "images", "difference"),
    [
        ("cptr_table2", "paper", KARPATHY_SPLIT, "-118.3"),
        ("cptr_table2", "paper", {"train": 6000, "val": 1000, "test": 1000}, None),
        ("cptr_table2", "paper", KARPATHY_SPLIT | {"train": 113_286}, "-118.3"),
        ("cptr_table2", "paper", KARPATHY_SPLIT | {"train": 100_000}, None),
        ("cptr_table2", "paper", KARPATHY_SPLIT | {"test": 4_999}, None),
        ("cptr_table2", "tiny", KARPATHY_SPLIT, None),
        ("cptr_table1", "paper", KARPATHY_SPLIT, None),
    ],
)
def test_only_the_papers_data_is_compared_with_the_paper(
    resources, study, profile, images, difference
):
    result = result_of(resources, study)
    data = DataSummary(key="0", name="coco", images=images)
    result = result.model_copy(update={"profile": profile, "data": data})
    page = render(result)
    found = cells(page, "difference")
    assert (found[-1][-1] if found else None) == difference
    assert ("Training left out 1 of" in page.text) == (images["train"] == 113_286)


def test_users_text_stays_text(resources):
    result, text = result_of(resources, "fpdt_components"), '<script>alert("x")</script> & _%'
    result = result.model_copy(update={"title": text, "note": text})
    result = with_row(result, 0, id="FPDT", label=text, group=text, departures=quoted(text))
    page = render(result)
    assert len(page.select("script")) == 1  # our own
    assert page.h1.text == page.select_one("section.measured .label").text == text
