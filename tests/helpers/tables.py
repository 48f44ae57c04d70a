"""Tables with made-up scores, and their pages."""

from bs4 import BeautifulSoup

from bench.config.schema import replaced
from bench.departures import Remark
from bench.evidence.facts import Estimate
from bench.experiment.table import Findings, Measured, Scoring
from bench.pipeline.outputs import albums_of
from bench.reporting.pages import render_sweep
from bench.store.workspace import Workspace
from tests.helpers.steps import expanded

TABLES = [(paper, number) for paper in ("CPTR", "FPDT") for number in (1, 2, 3)]


def result_of(resources, name):
    """The study with 11.11 in every cell that it would measure."""
    result = expanded(resources, name).outline
    estimate = Estimate(score=11.11, low=10, high=12, deviation=None)
    scores = {metric: estimate for metric in result.metrics if metric != "SPICE"}
    for place, row in enumerate(result.rows):
        if row.runs:
            findings = Findings(
                measured={refs: Measured(scores=scores) for refs in result.references}
            )
            scorings = dict.fromkeys(result.references, Scoring())
            result = with_row(result, place, findings=findings, scorings=scorings)
    return result


def with_row(result, place, **changes):
    rows = list(result.rows)
    rows[place] = replaced(rows[place], **changes)
    return result.model_copy(update={"rows": rows})


def render(result):
    page = render_sweep(result, albums_of(Workspace.open()))
    return BeautifulSoup(page.read_text(), "html.parser")


def quoted(text):
    return [Remark(kind="quoted", subject=text)]
