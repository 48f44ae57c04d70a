"""The downloads in their real readers. Each says what its page says."""

import csv
import re
import shutil
import subprocess
import unicodedata

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from bench.experiment.table import StudyResult
from bench.reporting import typesetting
from bench.reporting.typesetting import Figure, Line, Table, Text
from bench.store.archives import snapshot_data
from tests.helpers.snapshot import FOLDER, STUDIES
from tests.helpers.tables import TABLES, quoted, render, result_of, with_row

AWKWARD = r"=SUM(A1) 100% a_b & #1 {x} ~^ \input{x} $5 <b>|[é]* "


def awkward_result(resources):
    result = result_of(resources, "cptr_table1")
    result = result.model_copy(update={"name": "awkward", "title": AWKWARD})
    for place, label in enumerate((AWKWARD, "[first]", "* star", "@cmd", "-1+2")):
        result = with_row(
            result, place, label=label, group=AWKWARD, departures=quoted(AWKWARD + label)
        )
    return result


@pytest.mark.long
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


@pytest.fixture
def typeset(program, tmp_path):
    """Returns the text that exported LaTeX prints, and fails if a float is taller than its page."""

    def printed_text(latex, options="10pt"):
        start = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs,graphicx}}"
        start += r"\hyphenpenalty=10000\begin{document}"
        (tmp_path / "one.tex").write_text(f"{start}\n{latex}\\end{{document}}", "utf-8")
        command = [program("pdflatex"), "-halt-on-error", "-interaction=batchmode", "one.tex"]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        assert b"Float too large" not in (tmp_path / "one.log").read_bytes()
        command = [program("pdftotext"), "-raw", "one.pdf", "-"]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    return printed_text


@pytest.mark.long
def test_every_table_fits_a_two_column_paper_at_7_points_or_more(
    resources, workspace, program, tmp_path
):
    for paper, number in TABLES:
        render(result_of(resources, f"{paper.lower()}_table{number}"))
    render(awkward_result(resources))
    files = [*FOLDER.glob("*.tex"), *workspace.glob("reports/sweeps/*/*.tex")]
    assert len(files) == len(STUDIES) + 7

    # The page has ACL's widths, and begins with a number at 7 points to measure the others by.
    start = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\pagestyle{empty}"
    start += r"\textwidth=455pt\columnsep=17pt\oddsidemargin=0pt\begin{document}"
    start += r"{\fontsize{7}{8}\selectfont 77.7}\clearpage"
    tables = [file.read_text("utf-8") + r"\clearpage" for file in files]
    (tmp_path / "all.tex").write_text("\n".join([start, *tables, r"\end{document}"]), "utf-8")
    command = [program("pdflatex"), "-halt-on-error", "-interaction=batchmode", "all.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert not re.findall(rb"Overfull .*|Float too large.*", (tmp_path / "all.log").read_bytes())

    command = [program("pdftotext"), "-bbox", "all.pdf", "-"]
    words = BeautifulSoup(subprocess.check_output(command, cwd=tmp_path), "html.parser")("word")
    scores = [word for word in words if re.fullmatch(r"\d+\.\d", word.text)]
    seven, *heights = (float(word["ymax"]) - float(word["ymin"]) for word in scores)
    assert len(heights) > 1000
    assert min(heights) >= seven
    assert min(float(word["xmin"]) for word in words) > 72 - 1
    assert max(float(word["xmax"]) for word in words) < 72 + 455 * 72 / 72.27 + 1


def test_only_a_rows_latex_is_code_and_a_variant_gets_no_notes_about_the_paper(workspace, bench):
    rows = r"""
- {label: plain, latex: '$\lambda=0$'}
- {label: '$\lambda=1$', set: {decoder_layers: 2}}
"""
    (workspace / "ablations/mine.yaml").write_text(f"extends: base\nmodel: cptr\nrows:{rows}")
    assert bench("ablate", "mine").status == 0
    (latex,) = (file.read_text() for file in workspace.glob("reports/sweeps/*/*.tex"))
    assert r"{$\lambda=0$} (control)" in latex
    assert r"\$\textbackslash{}lambda=1\$" in latex
    assert r"\label{tab:" in latex
    assert "pre-norm" not in latex
    assert "pre-norm" in next(workspace.glob("reports/sweeps/*/*.csv")).read_text()


def test_latex_prints_dashes_and_quotation_marks_as_they_were_typed(resources, workspace, typeset):
    result = result_of(resources, "fpdt_threshold")
    typed = 'a--b---c "d" ``e !`f'
    render(result.model_copy(update={"title": typed}))
    (table,) = workspace.glob("reports/sweeps/*/*.tex")
    assert typed in typeset(table.read_text())


@pytest.mark.parametrize("options", ["10pt", "11pt", "10pt,twocolumn"])
def test_a_long_latex_table_goes_on_over_pages_and_loses_nothing(typeset, options):
    # As many rows as the largest sweep has. They are narrow, so LaTeX does not shrink them.
    lines = [
        Line(f"Group {n // 150}", [Text(f"Row {n}")], [Figure(Text(f"{n}.0"))]) for n in range(1000)
    ]
    notes = ["This one remark is longer than a page. " * 200]
    notes += [f"[{n}] " + "It says how one row differs from its paper." * 3 for n in range(1, 61)]
    table = Table(["Model"], [(Text("CIDEr"), "")], lines)
    printed = typeset(typesetting.typeset(table, "A long caption. " * 20, "long", notes), options)

    assert re.findall(r"Row (\d+) (\d+)\.0", printed) == [(str(n), str(n)) for n in range(1000)]
    assert re.findall(r"\[(\d+)\]", printed) == [str(n) for n in range(1, 61)]
    assert printed.count("remark") == 200
    for page in printed.split("\f")[1:-1]:
        assert page.startswith("Table 1, continued")
        first_row = re.search(r"Row (\d+)", page)
        if first_row:
            assert f"Model CIDEr\nGroup {int(first_row[1]) // 150}\n{first_row[0]}" in page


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


# The committed snapshot has real marks, seeds, folded columns and rows that were not run.


@pytest.mark.long
def test_the_committed_pages_are_those_that_todays_code_renders(workspace, bench):
    copy = workspace / "reports/snapshots/flickr8k"
    copy.mkdir(parents=True)
    shutil.copy(snapshot_data(FOLDER), copy)
    assert bench("report", "--from-snapshot", "--profile", "flickr8k").status == 0
    for file in FOLDER.glob("?*.*"):
        if file.suffix in (".csv", ".zip"):  # a CSV's last digits depend on the processor
            continue
        texts = [(folder / file.name).read_text("utf-8") for folder in (FOLDER, copy)]
        if file.suffix == ".html":
            texts = [BeautifulSoup(text, "html.parser").body.text for text in texts]
        assert texts[0] == texts[1], (
            f"Render {file.name} again with `bench report --from-snapshot`."
        )


class Shown:
    """A study's table as its page shows it."""

    def __init__(self, name):
        page = BeautifulSoup((FOLDER / f"{name}.html").read_text("utf-8"), "html.parser")
        section = page.select_one("section.measured")
        self.rows = section.select("tbody tr:has(td)")
        self.notes = [span.text for span in section.select(".notes span")]
        self.footnotes = [item.text for item in section.select(".footnotes ol li")]
        self.details = [item.text for item in section.select(".footnotes ul li")]
        self.p_values = [cell.text for cell in page.select(".comparison td:nth-last-child(2)")]

    def cells(self, row):
        """Return a row's cells as the exports write them."""
        texts = []
        for cell in row.select("td"):
            mark = "".join(each.text for each in cell.select(".mark"))
            spread = [
                re.sub(r"(.+)\u2013(.+)", r"[\1, \2]", each.text) for each in cell.select("small")
            ]
            texts.append(" ".join([next(cell.strings, "") + mark, *spread]))
        return texts

    def heads(self, row):
        labels = [label.text for label in row.select(".label")]
        labels[-1] += "".join(f" ({tag.text})" for tag in row.select(".tag"))
        labels[-1] += "".join(f" {marks.text}" for marks in row.select("sup"))
        return labels


@pytest.mark.parametrize("name", STUDIES)
def test_markdown_has_the_pages_cells_marks_and_notes(name):
    shown = Shown(name)
    html = MarkdownIt().enable("table").render((FOLDER / f"{name}.md").read_text("utf-8"))
    page = BeautifulSoup(html, "html.parser")
    lines = [line for line in page.select("tbody tr") if not line.em]
    for row, line in zip(shown.rows, lines, strict=True):
        expected = shown.heads(row) + shown.cells(row)
        assert [cell.text for cell in line.select("td")][: len(expected)] == expected
        assert [bold.text for bold in line("strong")] == [
            s.text for s in row.select(".best .score")
        ]
    assert all(text in page.text for text in (" ".join(shown.notes), *shown.details))
    assert [item.text for item in page.select("li")] == shown.footnotes


@pytest.mark.parametrize("name", STUDIES)
def test_latex_prints_the_pages_scores_marks_notes_and_verdicts(name, typeset):
    def letters(text):
        """Without what typesetting changes: spaces, and the shapes of ligatures and signs."""
        return re.sub(r"[^A-Za-z0-9.*°]", "", unicodedata.normalize("NFKC", text))

    printed = letters(typeset((FOLDER / f"{name}.tex").read_text("utf-8")))
    shown = Shown(name)
    for row in shown.rows:
        figures = []
        for cell, text in zip(row.select("td"), shown.cells(row), strict=True):
            is_lead = cell.get("data-metric") == STUDIES[name].metric
            figures.append(re.sub(r" sd [\d.]+" if is_lead else r" (sd|\[).*", "", text))
        # The differences from the control row follow the table's metric.
        leads = [
            at for at, cell in enumerate(row.select("td")) if cell.get("data-metric") == "CIDEr"
        ]
        end = leads[-1] + 1 if leads else len(figures)
        assert letters("".join(figures[:end])) in printed
        assert letters("".join(figures[end:])) in printed
        assert letters("".join(label.text for label in row.select(".label"))) in printed
    for note in shown.notes:
        assert note.startswith("Measured on") or letters(note) in printed
    for verdict in STUDIES[name].verdicts:
        assert letters(f"{verdict.claim.text} is {verdict.verdict}") in printed


@pytest.mark.parametrize("name", STUDIES)
def test_csv_has_the_pages_cells_marks_p_values_and_notes(name):
    shown = Shown(name)
    study = STUDIES[name]
    lines = list(csv.DictReader((FOLDER / f"{name}.csv").read_text("utf-8").splitlines()))
    ending = f" {study.first_references}".rstrip()
    columns = [metric + ending for metric in study.metrics if metric != "SPICE"]

    p_values = []
    for row, line in zip(shown.rows, lines, strict=True):
        assert line["notes"].endswith(" ".join(shown.notes))
        assert line["tags"].split() == [tag.text for tag in row.select(".tag")]
        if not line["runs"]:
            assert shown.cells(row) == [line[columns[0]]] == ["not run"]
            continue
        for column, cell in zip(columns, shown.cells(row), strict=False):
            score, low, high = (float(line[column + end]) for end in ("", " low", " high"))
            deviation = line.get(f"{column} sd") and f" sd {float(line[f'{column} sd']):.1f}"
            mark = line.get(f"{column} mark", "")
            assert cell == f"{score:.1f}{mark}{deviation or ''} [{low:.1f}, {high:.1f}]"

        own = [shown.footnotes[int(link.text) - 1] for link in row.select("sup a")]
        own += [note for note in shown.footnotes if note.startswith("Every model")]
        assert line["footnotes"] == " ".join(own)
        has_all_images = name in ("headline", "best_captioner")
        assert line["training images"] == ("6000" if has_all_images else "1500")
        p = line.get(f"CIDEr{ending} p (Holm)")
        text = p and ("<0.001" if float(p) < 0.001 else f"{float(p):.3f}")
        p_values.append(f"{text or ''} {line.get(f'CIDEr{ending} mark', '')}".strip())
    assert p_values == (shown.p_values or [""])


def test_every_export_of_an_online_table_says_that_it_is_no_server_result():
    for suffix in (".html", ".csv", ".md", ".tex"):
        assert (
            "not results of the COCO test server" in (FOLDER / f"cptr_table1{suffix}").read_text()
        )
        assert "This is neither paper" in (FOLDER / f"best_captioner{suffix}").read_text()
