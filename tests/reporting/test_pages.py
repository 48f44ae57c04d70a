"""Every kind of page in a real browser, and the downloads in their real readers."""

import csv
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from ruamel.yaml import YAML

from bench.experiment.results import StudyResult
from tests.reporting.test_reporting import TABLES, render, result_of, with_row

HOSTILE = "</td><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
AWKWARD = r"=SUM(A1) 100% a_b & #1 {x} ~^ \input{x} $5 <b>|[é]* "


def files(workspace):
    return {f: f.read_bytes() for f in workspace.glob("reports/**/*") if f.is_file()}


@pytest.fixture
def report(workspace, bench, plots):
    """An overview with three tables, a search, and a photo's page."""
    yaml = YAML()
    params = yaml.load(workspace / "params.yaml")
    params["studies"] = ["cptr_table1", "fpdt_threshold", "mine"]
    params["profiles"]["tiny"]["set"]["xe"]["epochs"] = 2
    yaml.dump(params, workspace / "params.yaml")
    online = yaml.load(workspace / "ablations/cptr_table1.yaml")
    online["rows"] = online["rows"][-1:]
    for name, text in (("a", "an image of one red circle"), ("b", "two blue squares on the left")):
        captions = {f"test-{number:05}": text for number in range(6)}
        (workspace / f"{name}.json").write_text(json.dumps(captions))
        online["rows"].append({"label": name, "group": "Files", "predictions": f"{name}.json"})
    yaml.dump(online, workspace / "ablations/cptr_table1.yaml")
    theirs = {f"val-{number:05}": HOSTILE for number in range(6)}
    (workspace / "theirs.json").write_text(json.dumps(theirs))
    rows = [{"model": "cptr"}, {"label": HOSTILE, "predictions": "theirs.json"}]
    mine = {"extends": "base", "title": HOSTILE, "rows": rows, "figures": True, "seeds": 2}
    yaml.dump(mine, workspace / "ablations/mine.yaml")
    assert bench("stage", "score").status == bench("stage", "report").status == 0
    space = ["--param=t=0:1", "--param=xe.lr=1e-3:1e-1:log", "--param=fusion_rule=best,pairs"]
    found = bench("search", *space, "--trials=10", "--seeds=2", "--set=xe.epochs=1", "--json").json
    photo = next(workspace.glob(".store/local/demo/*/*.png"))
    assert bench("caption", found["trials"][0]["run"], photo, "--attention").status == 0
    return workspace / "reports"


@pytest.mark.long
def test_the_pages_in_chromium(report, program, bench, workspace):
    faults, pages = [], sorted(report.glob("**/*.html"))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_context(offline=True, viewport={"width": 400, "height": 700}).new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("requestfailed", lambda request: faults.append(request.url))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
        reached = set()
        for path in pages:
            page.goto(path.as_uri())
            assert page.evaluate("window.ran") is None
            assert page.evaluate("[...document.images].every((i) => i.naturalWidth > 0)"), path
            assert page.evaluate("document.documentElement.scrollWidth") <= 400, path
            for link in map(urlsplit, page.evaluate("[...document.links].map((a) => a.href)")):
                target = Path(unquote(link.path))
                assert (link.scheme, target.is_file()) == ("file", True), (path, link)
                assert not link.fragment or f'id="{link.fragment}"' in target.read_text()
                reached.add(target)
        unreached = {path.relative_to(report).parts[0] for path in set(pages) - reached}
        assert unreached == {"captions"}

        page.goto((report / "tiny/mine.html").as_uri())
        assert page.locator(".examples td", has_text=HOSTILE).count() == 6
        assert page.locator("h1").inner_text() == HOSTILE

        page.goto((report / "tiny/cptr_table1.html").as_uri())
        table = page.locator("section.measured table")
        last = table.locator("tbody td:last-child .score")
        original = last.all_inner_texts()
        assert len(set(original)) == 3
        orders = []
        for _ in range(3):
            table.locator("thead button").last.click()  # which scrolls the table to its far end
            orders.append(last.all_inner_texts())
        ascending = sorted(original, key=float)
        assert orders == [ascending[::-1], ascending, original]
        assert table.locator("th.group").count() == 2
        label, cell = (
            table.locator(s).first.bounding_box() for s in ("tbody th.head", "tbody td:last-child")
        )
        assert (
            0
            <= label["x"]
            < label["x"] + label["width"]
            <= cell["x"]
            < cell["x"] + cell["width"]
            <= 400
        )

        page.goto(next(report.glob("sweeps/*/index.html")).as_uri())
        titles = page.locator(".search img").evaluate_all("(all) => all.map((i) => i.alt)")
        assert [title.split()[0] for title in titles] == ["History", "Importances", *["Slice:"] * 3]
        browser.close()
    assert faults == []

    # Again from nothing but the results, without the cache of plots and without torch.
    before = files(workspace)
    for folder in (report / "tiny", workspace / ".store/local/plots"):
        shutil.rmtree(folder)
    command = [sys.executable, "-X", "importtime", "-m", "bench", "report"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert (" matplotlib\n" in imports, " torch\n" in imports) == (True, False)
    assert files(workspace) == before


def test_a_cell_leads_to_its_run_whose_command_repeats_it(workspace, bench, plots):
    (row,) = bench("ablate", "--grid=t=0.3", "--set=stage=scst", "--json").json
    (path,) = workspace.glob("reports/sweeps/*/index.html")
    (link,) = {a["href"] for a in BeautifulSoup(path.read_text(), "html.parser").select("td a")}
    page = BeautifulSoup((path.parent / link).read_text(), "html.parser")
    assert f"{row['scores']['CIDEr']:.1f}" in page.table.text
    assert "pycocoevalcap:1.2" in page.table.text
    assert "packages.torch" in page.text
    curve = (path.parent / "runs" / page.select_one(".plots img")["src"]).read_text()
    assert " SCST</text>" in curve

    params = workspace / "params.yaml"
    params.write_text(params.read_text().replace("lr: 0.02", "lr: 0.5"))
    assert bench("train", "fpdt", "--set=t=0.3", "--json").json["run"] != row["run"]
    again = bench(*shlex.split(page.pre.text)[1:], "--json")
    assert (again.json["run"], "epoch" in again.err) == (row["run"], False)


def awkward_result(resources):
    result = result_of(resources, "cptr_table1")
    result = result.model_copy(update={"name": "awkward", "title": AWKWARD})
    for place, label in enumerate((AWKWARD, "[first]", "* star", "@cmd", "-1+2")):
        result = with_row(result, place, label=label, group=AWKWARD, notes=[AWKWARD + label])
    return result


def test_the_latex_of_every_table_compiles(resources, workspace, program):
    results = [result_of(resources, f"{paper.lower()}_table{number}") for paper, number in TABLES]
    for result in (*results, awkward_result(resources)):
        render(result)
    tables = [file.read_text() for file in sorted(workspace.glob("reports/sweeps/*/*.tex"))]
    assert len(tables) == 7
    assert r"100\% a\_b \& \#1" in tables[0]
    assert r"\multicolumn{2}{c}{CIDEr} \\" in tables[0]
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (workspace / "all.tex").write_text("\n".join([start, *tables, r"\end{document}"]))
    command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]


def test_latex_prints_dashes_and_quotation_marks_as_they_were_typed(resources, workspace, program):
    result = result_of(resources, "fpdt_threshold")
    typed = 'a--b---c "d" ``e !`f'
    render(result.model_copy(update={"title": typed}))
    (table,) = workspace.glob("reports/sweeps/*/*.tex")
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (workspace / "one.tex").write_text(f"{start}\n{table.read_text()}\\end{{document}}")
    subprocess.run([program("pdflatex"), "-interaction=batchmode", "one.tex"], check=True)
    assert typed in subprocess.check_output([program("pdftotext"), "one.pdf", "-"], text=True)


def test_csv_and_markdown_keep_text_as_text_and_numbers_as_numbers(resources, workspace):
    render(awkward_result(resources))
    folder = workspace / "reports/sweeps/awkward"
    with (folder / "awkward.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["Model"] for row in rows[:5]] == [
        f"'{AWKWARD}",
        "[first]",
        "* star",
        "'@cmd",
        "'-1+2",
    ]
    last = rows[-1]
    assert [last[f"CIDEr c40{end}"] for end in ("", " low", " high")] == ["11.11", "10.0", "12.0"]
    assert (last["profile"], last["runs"]) == (
        "tiny",
        StudyResult.load(folder / "result.json").rows[-1].runs[0],
    )

    html = MarkdownIt().enable("table").render((folder / "awkward.md").read_text("utf-8"))
    page = BeautifulSoup(html, "html.parser")
    cells = [[cell.text for cell in row.select("td")] for row in page.select("tbody tr")]
    assert cells[1][0].startswith(AWKWARD)
    assert cells[1][1:] == ["11.1 [10.0, 12.0]"] * 14
    assert not page.select("b, a")
