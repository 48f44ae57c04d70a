"""The committed snapshot's pages, as a reviewer meets them."""

from xml.etree import ElementTree

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from PIL import Image

from bench.reporting.drawing import MOST_NAMED, Plot, Series
from benchmarks.claims_picture import PICTURE, plotted_text
from tests.helpers.snapshot import FOLDER


def soup(name):
    return BeautifulSoup((FOLDER / name).read_text("utf-8"), "html.parser")


def test_the_overview_answers_first_and_gives_each_claim_its_own_size_or_reason():
    page = soup("index.html")
    assert page.h2.text == "What it found"
    assert [cite.text[:14] for cite in page("cite")] == ["CPTR: Full Tra", "Feature-Fusion"]
    verdicts = [verdict.text for verdict in page.select(".claims .verdict")]
    theirs, ours = (
        [count.text for count in tally.select(".count")] for tally in page.select(".tally")
    )
    assert theirs == [
        "0 supported",
        "0 contradicted",
        "5 ahead",
        "0 behind",
        "5 toss-up",
        "4 not run",
    ]
    assert ours == ["6 supported", "0 contradicted", "0 ahead", "0 behind", "7 toss-up"]

    lines = [line.small.text.strip() for line in page.select(".forest .line:not(.top)")]
    assert sorted(line.split(" ·")[0].split(":")[0] for line in lines) == sorted(verdicts)
    order = [each.get("class", [""])[0] for each in page.select(".findings, .tally, .terms")]
    assert order == ["findings", "tally", "tally", "terms"]
    whole = [line.text for line in page.select(".forest .line:not(.top)")]
    assert all(line.count("1,500 training images") == 1 for line in whole if "not run" not in line)
    assert all("within ±" in line for line in lines if "toss-up" in line)
    assert {line for line in lines if "not run" in line} == {
        "not run: it takes the COCO test server's scores of all its rows"
    }
    assert [name.text for name in page.select(".departures h3")] == ["CPTR", "FPDT"]
    assert "not all on the same features" in page.text
    assert not page.select("sup")
    assert "SCST" not in [label.text for label in page.select(".label")]


def test_the_readmes_picture_is_of_todays_report():
    with Image.open(PICTURE) as picture:
        pictured = picture.text["Description"]
    assert pictured == plotted_text(), "Run `python -m benchmarks.claims_picture`."


def test_each_scst_row_is_compared_with_its_own_xe_row():
    page = soup("scst_recipes.html")
    differences = [line.td.text for line in page.select(".comparison tbody tr:has(td)")]
    margins = [margin.text for margin in page.select(".claims .margin")]
    assert differences[:5] == ["control", margins[2], margins[0], "control", margins[3]]
    assert differences[6:] == [margins[1], margins[4]]
    exported = pd.read_csv(FOLDER / "scst_recipes.csv").iloc[5]  # the one row without a claim
    assert exported["control"] == "FPDT, its paper's SCST"
    numbers = [exported[f"CIDEr difference{end}"] for end in ("", " low", " high")]
    assert differences[5] == "{:+.2f} [{:+.2f}, {:+.2f}]".format(*numbers)
    marked = page.select(".measured tbody tr:has(.mark) .label")
    assert [label.text for label in marked] == ["CPTR, our SCST", "FPDT, our SCST"]


def test_the_forest_plot_draws_each_figure_at_its_place_on_the_axis(page):
    def middle(locator):
        box = locator.bounding_box()
        return box["x"] + box["width"] / 2

    page.goto((FOLDER / "index.html").as_uri())
    ticks = {float(tick.inner_text()): middle(tick) for tick in page.locator(".top i").all()}
    unit = (ticks[max(ticks)] - ticks[0]) / max(ticks)
    for line in page.locator(".line:has(.point)").all():
        ours, theirs = line.locator(".figures").all_inner_texts()
        bar = line.locator(".interval").bounding_box()
        drawn = [middle(line.locator(".point")), bar["x"], bar["x"] + bar["width"]]
        stated = [float(number.strip("[],")) for number in ours.replace("99%: ", "").split()]
        if theirs:
            drawn.append(middle(line.locator(".paper")))
            stated.append(min(float(theirs), max(ticks)))
        assert [(x - ticks[0]) / unit for x in drawn] == pytest.approx(stated, abs=0.15)


@pytest.mark.long
@pytest.mark.parametrize("width", [390, 1280])
def test_every_tables_last_column_can_be_read_beside_its_rows_name(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    for path in sorted(FOLDER.glob("*.html")):
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        for table in page.locator(".scroll:has(table.sortable)").all():
            scrolled = table.evaluate("(box) => (box.scrollLeft = 1e4) && box.scrollLeft")
            assert width == 390 or scrolled == 0, path
            line = table.locator("tbody tr:has(td)").last
            name, cell = (line.locator(s).bounding_box() for s in ("th >> nth=0", "td >> nth=-1"))
            assert 0 <= name["x"] < name["x"] + name["width"] < width / 2, path
            assert cell["x"] + cell["width"] <= width, path


def test_navigation_copying_and_dark_mode(page):
    page.goto((FOLDER / "encoders.html").as_uri())
    page.click("nav summary")
    page.click("nav >> text=FPDT Table 2")
    page.click(".measured tr:has-text('Up-Down') .score >> nth=0")
    page.click("tr:target a[href^='runs/'] >> nth=0")  # a row of several seeds lists its runs
    assert page.inner_text("h1").startswith("updown after XE")
    page.click(".copy")
    assert page.evaluate("navigator.clipboard.readText()") == page.inner_text("pre")

    colours = {}
    for media, scheme in (("screen", "light"), ("screen", "dark"), ("print", "dark")):
        page.emulate_media(media=media, color_scheme=scheme)
        colours[media, scheme] = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert colours["screen", "dark"] != colours["screen", "light"] == colours["print", "dark"]


def test_a_plot_names_its_log_axis_and_gives_each_series_its_own_colour_or_number(plots):
    series = [Series(x=[1, 99], y=[n, n], label=f"s{n}", style="line") for n in range(MOST_NAMED)]
    svg = plots(Plot(title="", x_label="size", y_label="", series=series, logarithmic=True))
    lines = [path for path in ElementTree.fromstring(svg).iter() if path.tag.endswith("path")]
    styles = [line.get("style") for line in lines if line.get("clip-path")]
    assert len({style.partition("stroke: ")[2][:7] for style in styles}) == 20
    assert all(f">{number}<" in svg for number in range(1, MOST_NAMED + 1))
    assert "size, log scale" in svg
    assert f">{MOST_NAMED}  s{MOST_NAMED - 1}<" in svg
