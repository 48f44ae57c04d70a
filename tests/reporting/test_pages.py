"""Every kind of page in a real browser, and the commands that the pages give."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from ruamel.yaml import YAML

from bench.store.revisions import PARTS

HOSTILE = "</td><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"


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
    rows = [{"model": "cptr"}, {"label": HOSTILE, "predictions": "theirs.json", "as_is": True}]
    mine = {"extends": "base", "title": HOSTILE, "rows": rows, "figures": True, "seeds": 2}
    yaml.dump(mine, workspace / "ablations/mine.yaml")
    for stage in ("plan", "train", "score", "report"):
        assert bench("stage", stage).status == 0
    space = ["--param=t=0:1", "--param=xe.lr=1e-3:1e-1:log", "--param=fusion_rule=best,pairs"]
    found = bench("search", *space, "--trials=10", "--seeds=2", "--set=xe.epochs=1", "--json").json
    photo = next(workspace.glob(".store/local/demo/*/*.png"))
    assert bench("caption", found["trials"][0]["run"], photo, "--attention").status == 0
    return workspace / "reports"


@pytest.mark.long
def test_the_pages_in_chromium(report, page, bench, workspace):
    assert bench("report").status == 0
    pages = sorted(report.glob("**/*.html"))
    page.set_viewport_size({"width": 390, "height": 700})
    reached = set()
    for path in pages:
        page.goto(path.as_uri())
        assert page.evaluate("window.ran") is None
        page.wait_for_function("[...document.images].every((i) => i.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
        assert "`" not in page.inner_text("body"), path
        for link in map(urlsplit, set(page.evaluate("[...document.links].map((a) => a.href)"))):
            target = Path(unquote(link.path))
            assert (link.scheme, target.is_file()) == ("file", True), (path, link)
            systems = [name for _, name in parse_qsl(link.fragment)]
            if systems:
                assert set(systems) <= {each["value"] for each in soup(target)("option")}, link
            elif link.fragment:
                assert f'id="{link.fragment}"' in target.read_text(), (path, link)
            reached.add(target)
    unreached = {path.relative_to(report).parts[0] for path in set(pages) - reached}
    assert unreached == {"captions"}

    page.goto((report / "tiny/mine.html").as_uri())
    assert page.locator(".examples td", has_text=HOSTILE).count() == 6
    assert page.locator("h1").inner_text() == HOSTILE
    page.click("text=Compare the rows' captions")
    assert page.locator("article .b .caption").first.inner_text() == HOSTILE
    assert page.evaluate("window.ran") is None

    page.goto((report / "tiny/cptr_table1.html").as_uri())
    table = page.locator("section.measured table")
    last = table.locator("tbody td:last-child .score")
    original = last.all_inner_texts()
    assert len(set(original)) == 3
    orders = []
    for _ in range(3):
        table.locator("thead button").last.click()
        orders.append(last.all_inner_texts())
    ascending = sorted(original, key=float)
    assert orders == [ascending[::-1], ascending, original]
    assert table.locator("th.group").count() == 2

    page.goto(next(report.glob("sweeps/*/index.html")).as_uri())
    titles = page.locator(".search img").evaluate_all("(all) => all.map((i) => i.alt)")
    assert [title.split()[0] for title in titles] == ["History", "Importances", *["Slice:"] * 3]

    # Again from nothing but the results, without the cache of plots and without torch.
    before = files(workspace)
    for folder in (report / "tiny", workspace / ".store/local/plots"):
        shutil.rmtree(folder)
    command = [sys.executable, "-X", "importtime", "-m", "bench", "report"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert (" matplotlib\n" in imports, " torch\n" in imports) == (True, False)
    assert files(workspace) == before


@pytest.mark.long
def test_a_cell_leads_to_its_run_whose_command_repeats_it(workspace, bench, plots):
    (row,) = bench("ablate", "--grid=t=0.3", "--set=stage=scst", "--json").json
    (path,) = workspace.glob("reports/sweeps/*/index.html")
    (link,) = {a["href"] for a in BeautifulSoup(path.read_text(), "html.parser").select("td a")}
    page = BeautifulSoup((path.parent / link).read_text(), "html.parser")
    assert f"{row['scores']['CIDEr']:.1f}" in page.table.text
    assert "pycocoevalcap:1.2" in page.text
    assert "packages.torch" in page.text
    assert page.h1.text == "fpdt after SCST, seed 0: t=0.3"
    assert page.table.a["href"].startswith("../index.html")
    curve = (path.parent / "runs" / page.select_one(".plots img")["src"]).read_text()
    assert " SCST</text>" in curve

    params = workspace / "params.yaml"
    params.write_text(params.read_text().replace("lr: 0.02", "lr: 0.5"))
    assert bench("train", "fpdt", "--set=t=0.3", "--json").json["run"] != row["run"]
    again = bench(*shlex.split(page.pre.text)[1:], "--json")
    assert (again.json["run"], "epoch" in again.err) == (row["run"], False)


def soup(path):
    return BeautifulSoup(path.read_text(), "html.parser")


@pytest.mark.long
def test_an_ensembles_commands_give_its_score_from_an_empty_store(workspace, bench):
    study = "title: T\nmodel: fpdt\nensemble: 2\nset: {stage: xe}"
    (workspace / "ablations/mine.yaml").write_text(study)
    (row,) = bench("ablate", "mine", "--json").json
    page = soup(next(workspace.glob("reports/sweeps/*/runs/*.html")))
    for kind in ("runs", "checkpoints", "predictions", "scores"):
        shutil.rmtree(workspace / ".store" / kind)

    lines = page.select("pre")[-1].text.splitlines()
    *trained, together = (bench(*shlex.split(line)[1:], "--json").json for line in lines)
    assert [each["run"] for each in trained] == row["run"].split()
    assert together["scores"] == pytest.approx(row["scores"])


@pytest.mark.long
def test_a_run_that_no_table_shows_gets_a_page_and_so_does_its_dataset(workspace, bench):
    assert "Nothing to report" in bench("report").err
    usual = bench("train", "fpdt", "--set=stage=xe", "--json").json
    bench("train", "fpdt", "--set=stage=xe", "--set=seed=1")
    other = bench("train", "fpdt", "--set=stage=xe", "--set=t=0.3", "--json").json
    assert "reports/_runs/index.html" in bench("report").out

    folder = workspace / "reports/_runs"
    listed = {link["href"]: link.text for link in soup(folder / "index.html").select("tbody a")}
    assert listed[f"runs/{other['run']}.html"] == "fpdt after XE, seed 0: fusion_threshold=0.3"
    page = soup(folder / f"runs/{usual['run']}.html")
    for line, split in zip(page.select("tbody tr"), ("val", "test"), strict=True):
        shown = [next(cell.strings) for cell in line.select("td")[:-1]]
        assert shown == [f"{score:.1f}" for score in usual["scores"][split].values()]
    assert bench(*shlex.split(page.pre.text)[1:], "--json").json == usual

    dataset = soup(next(folder.glob("datasets/*.html")))
    sizes = [[cell.text for cell in line][:2] for line in dataset.select(".splits tbody tr")]
    assert sizes == [["train", "16"], ["val", "6"], ["test", "6"]]
    assert "Vocabulary: " in dataset.text
    assert len(dataset.select(".cards img")) == 12


@pytest.mark.long
def test_a_run_of_outdated_code_is_marked_wherever_it_is_shown(workspace, bench, monkeypatch):
    def marked():
        assert bench("report").status == 0
        files = [file for file in workspace.glob("reports/**/*.*") if file.suffix in kinds]
        texts = {
            file: soup(file).body.text if file.suffix == ".html" else file.read_text()
            for file in files
        }
        return {
            re.sub("[0-9a-f]{16}", "", f"{f.parent.name}/{f.name}")
            for f in files
            if "outdated" in texts[f]
        }

    kinds = (".html", ".csv", ".md", ".tex")
    bench("ablate", "--grid=t=0.3,0.5")
    (name,) = (folder.name for folder in workspace.glob("reports/sweeps/*"))
    assert marked() == set()
    monkeypatch.setitem(PARTS, "xe", PARTS["xe"]._replace(number=99))
    exports = {f"{name}/{name}{suffix}" for suffix in kinds[1:]}
    pages = {f"{name}/index.html", "runs/.html", "images/index.html", "_runs/index.html"}
    assert marked() == exports | pages
