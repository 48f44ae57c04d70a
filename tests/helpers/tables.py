"""Tables with made-up scores, and their pages."""

from bs4 import BeautifulSoup

from bench.evidence.estimates import Estimate
from bench.experiment.results import Measured
from bench.reporting import pages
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
            measured = {refs: Measured(scores=scores) for refs in result.references}
            result = with_row(result, place, measured=measured)
    return result


def with_row(result, place, **changes):
    rows = list(result.rows)
    rows[place] = rows[place].model_copy(update=changes)
    return result.model_copy(update={"rows": rows})


def render(result):
    return BeautifulSoup(pages.render(result, Workspace.open()).read_text(), "html.parser")
