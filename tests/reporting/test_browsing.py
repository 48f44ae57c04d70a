"""The committed report in a browser: following its links, going back, and on a phone."""

import re
import shutil
from itertools import combinations
from math import dist
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect

from bench.reporting.overlays import box_colours
from tests.helpers.snapshot import FOLDER, STUDIES

EXPLORER = (FOLDER / "images/index.html").as_uri()
PHONE = {"width": 390, "height": 800}


def soup(name):
    return BeautifulSoup((FOLDER / name).read_text("utf-8"), "html.parser")


def open_explorer(page, address=EXPLORER):
    page.goto(address)
    expect(page.locator("#status")).to_contain_text("Showing")


def test_a_runs_captions_open_beside_the_run_that_it_continued(page):
    for seed, run in enumerate(STUDIES["scst_recipes"].rows[2].runs):
        page.goto((FOLDER / f"runs/{run}.html").as_uri())
        page.click("tr:has(a[href='../scst_recipes.html']) >> text=captions")
        expect(page.locator("#status")).to_contain_text("Showing")
        assert page.input_value("#b") == f"scst_recipes/CPTR, our SCST/seed {seed}"
        continued = page.locator(f"#a option[value='scst_recipes/CPTR, XE/seed {seed}']")
        shown = page.locator("#a option:checked")
        assert shown.get_attribute("data-file") == continued.get_attribute("data-file")


def test_captions_beside_a_c40_score_have_40_references(workspace, bench, page):
    (row,) = bench("ablate", "fpdt_table1", "--model=fpdt", "--seeds=1", "--json").json
    page.goto(next(workspace.glob(f"reports/sweeps/*/runs/{row['run']}.html")).as_uri())
    page.click("tr:has-text('c40') >> text=captions")
    expect(page.locator("#overall tr:has-text('CIDEr') td >> nth=1")).to_have_text(
        f"{row['scores']['CIDEr c40']:.1f}"
    )


def test_the_address_is_the_whole_view_and_back_undoes_a_choice(page):
    open_explorer(page)
    first = page.locator(".id").all_inner_texts()
    page.select_option("#order", "low")
    page.click("#next")
    expect(page.locator("#status")).to_contain_text("Showing 25 to 48")
    second = page.locator(".id").all_inner_texts()
    assert parse_qs(urlsplit(page.url).fragment)["page"] == ["2"]
    page.reload()
    expect(page.locator(".id")).to_have_text(second)
    page.go_back()
    page.go_back()
    expect(page.locator(".id")).to_have_text(first)


def test_an_unknown_system_is_not_replaced_in_silence(page):
    open_explorer(page, f"{EXPLORER}#b=scst.1.0")
    expect(page.locator("#unknown")).to_contain_text("no system “scst.1.0”")


def test_unknown_copies_are_not_none_and_a_files_name_finds_its_image(page):
    open_explorer(page)
    assert page.locator("#only option[value=copied]").is_disabled()
    assert "net change" in page.inner_text("#summary")
    image = page.locator(".id").nth(5).inner_text()
    page.fill("#words", f"{image}.jpg")
    expect(page.locator(".id")).to_have_text([image])


def test_a_file_that_fails_to_load_clears_the_scores_and_is_tried_again(page, tmp_path):
    folder = shutil.copytree(FOLDER / "images", tmp_path / "images")
    open_explorer(page, (folder / "index.html").as_uri())
    other = page.locator("#b option").last
    file = folder / f"{other.get_attribute('data-file')}.js"
    hidden = file.rename(tmp_path / "hidden")
    page.select_option("#b", other.get_attribute("value"))
    expect(page.locator("#status")).to_contain_text("missing or damaged")
    assert page.locator("#overall tbody tr, article").count() == 0
    assert "ERR_FILE_NOT_FOUND" in page.faults.pop()
    hidden.rename(file)
    page.click("#again")
    expect(page.locator("article")).to_have_count(24)


def test_the_dataset_page_gives_each_size_that_the_tables_use():
    (path,) = FOLDER.glob("datasets/*.html")
    text = soup(path).main.text
    assert all(size in text for size in ("1,500", "6,000", "30,000"))


def test_runs_have_distinct_titles_one_numbering_and_all_scores():
    pages = [soup(path) for path in FOLDER.glob("runs/*.html")]
    assert len({page.h1.text for page in pages}) == len(pages)
    for page in pages:
        seed = page.find("dt", string="seed").find_next("dd").text
        assert f", seed {seed}" in page.h1.text
        assert {"BLEU-4", "CIDEr"} <= {cell.text for cell in page.select("thead th")}


def test_no_page_has_a_negative_zero_or_a_gain_of_zero():
    for path in FOLDER.glob("*.html"):
        assert not re.findall(r"-0\.0(?!\d)|by \+0\.0(?!\d)", soup(path).main.text), path


@pytest.mark.parametrize("name", ["cptr_table1", "cptr_table3", "fpdt_table3", "architectures"])
def test_on_a_phone_a_tables_metric_stands_beside_the_rows_name(page, name):
    page.set_viewport_size(PHONE)
    page.goto((FOLDER / f"{name}.html").as_uri())
    for line in page.locator("section.measured table.sortable tbody tr:has(td)").all():
        cell = line.locator("td").first
        is_absent = cell.inner_text() == "not run"
        assert is_absent or cell.get_attribute("data-metric") == "CIDEr"
        right = cell.evaluate(
            """(cell) => {
              const text = document.createRange();
              text.selectNodeContents(cell);
              return text.getBoundingClientRect().right;
            }"""
        )
        assert right <= PHONE["width"]
    expect(page.locator("section.measured .more").first).to_be_visible()

    # No number is seen in part, behind the row's name.
    table = page.locator("section.measured .scroll").first
    table.evaluate("(box) => (box.scrollLeft = 35)")
    expect(table.locator("tbody tr:has(td)").last.locator("td").first).to_have_class(
        re.compile("covered")
    )


def test_on_a_phone_the_explorers_summary_comes_before_its_images(page):
    page.set_viewport_size(PHONE)
    open_explorer(page)
    summary, first = (page.locator(each).first.bounding_box() for each in ("#summary", "article"))
    assert summary["y"] < first["y"] < 2 * PHONE["height"]


def test_an_online_table_sorts_by_cider_and_escape_closes_the_menu(page):
    page.goto((FOLDER / "cptr_table1.html").as_uri())
    table = page.locator("section.measured table.sortable")
    table.locator("thead button", has_text="CIDEr").first.click()
    scores = table.locator("tbody td[data-metric=CIDEr] .score").all_inner_texts()
    assert len(scores) > 3
    assert scores == sorted(scores, key=float, reverse=True)

    page.click("nav summary")
    expect(page.locator("nav details")).to_have_attribute("open", "")
    page.keyboard.press("Escape")
    expect(page.locator("nav details")).not_to_have_attribute("open", "")


def test_each_point_of_the_architectures_plots_is_named():
    images = soup("architectures.html").select(".plots img")
    assert images
    for image in images:
        drawn = (FOLDER / image["src"]).read_text("utf-8")
        for number in range(1, len(STUDIES["architectures"].rows) + 1):
            assert f">{number}<" in drawn
            assert f">{number}  " in drawn


def test_neighbouring_boxes_of_a_fusion_figure_differ_in_colour_and_number():
    figures = STUDIES["fpdt_threshold"].figures
    assert figures
    for each in figures:
        looks = box_colours(each)
        assert len({number for number, _ in looks.values()}) == len(looks) > 1
        centres = {box: np.reshape(each.boxes[box], (2, 2)).mean(0) for box in looks}
        pairs = sorted(combinations(looks, 2), key=lambda pair: dist(*map(centres.get, pair)))
        assert all(looks[first][1] != looks[second][1] for first, second in pairs[:3])
