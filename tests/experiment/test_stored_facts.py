"""A stored table holds facts, and its analysis is a cache."""

import inspect
import re
from typing import get_args

import pytest

from bench import api
from bench.cli.commands import app
from bench.config.schema import replaced
from bench.departures import Remark, RemarkKind
from bench.doubts import Doubt, DoubtError, DoubtKind, SeriousKind
from bench.errors import DamagedError
from bench.evidence.facts import Caveat, CaveatKind
from bench.experiment.measure.analysis import up_to_date
from bench.experiment.table import StudyResult
from bench.metrics.registry import metrics_of
from bench.reporting.caveats import caveat_texts
from bench.reporting.wording import departure_text, doubt_cause, refusal
from bench.store.store import Store
from tests.helpers.earlier_study import DATA, STUDIES


@pytest.mark.parametrize("kind", [kind for kind in get_args(CaveatKind) if kind != "earlier"])
def test_every_kind_of_caveat_has_a_sentence(kind):
    result = STUDIES["scst"]
    verdict = result.verdicts[0]
    caveat = Caveat(kind=kind, rows=result.rows_of(verdict.claim), settings=["x"])
    claim = replaced(verdict.claim, paper="CPTR")
    texts = caveat_texts(replaced(verdict, claim=claim, caveats=[caveat]), result)
    assert len(texts[-1].split()) > 4
    assert not texts[-1].endswith("It is ahead.")


@pytest.mark.parametrize("kind", get_args(DoubtKind))
def test_every_kind_of_doubt_has_a_sentence_and_a_serious_one_a_remedy(kind):
    doubt = Doubt(kind, "the file", 1, 2, ("x",))
    cause, remedy = doubt_cause(doubt), refusal(DoubtError([doubt], "command")).splitlines()[0]
    assert cause
    assert (remedy.strip() != cause) == (kind in get_args(SeriousKind))


@pytest.mark.parametrize("kind", get_args(RemarkKind))
def test_every_kind_of_departure_has_a_sentence(kind):
    assert departure_text(Remark(kind=kind, subject="x"))


@pytest.mark.long
def test_a_new_table_stores_none_of_our_sentences(workspace, bench):
    study = "extends: base\ntitle: T\nrows: [{model: cptr}, {model: fpdt}]\n"
    study += "claims: [{text: Mine, row: cptr}]"
    (workspace / "ablations/mine.yaml").write_text(study)
    assert bench("ablate", "mine").status == 0
    (path,) = workspace.glob("reports/sweeps/*/result.json")
    page = path.with_name("index.html").read_text()
    stored = path.read_text() + "".join(
        file.read_text() for file in workspace.glob(".store/runs/*/*")
    )
    for words in ("Trained on", "do not share", "(recipe:", "is frozen", "generated scenes"):
        assert (words in page, words in stored) == (True, False), words


def test_another_revisions_analysis_is_made_again_whatever_its_shape(tmp_path):
    today = STUDIES["fpdt_components"]
    content = StudyResult.FORMAT.header() | today.model_dump(mode="json")
    content["verdicts"] = [{"of": "another shape"}]
    with pytest.raises(DamagedError):
        StudyResult.parse(content, tmp_path)

    stale = StudyResult.parse(content | {"analysed_by": "3"}, tmp_path)
    assert (stale.verdicts, stale.rows[0].measured) == ([], {})
    again = up_to_date(stale, Store(DATA), metrics_of(None))
    assert (
        [each.caveats for each in again.verdicts] == [each.caveats for each in today.verdicts] != []
    )
    assert again.rows[0].measured[""].scores["CIDEr"].low == pytest.approx(
        today.rows[0].measured[""].scores["CIDEr"].low
    )
    assert up_to_date(again, Store(tmp_path), metrics_of(None)) is again


def test_a_change_to_a_value_is_checked():
    row = STUDIES["scst"].rows[0]
    for changes in ({"sedes": 2}, {"seeds": "many"}):
        with pytest.raises(ValueError, match="validation error"):
            replaced(row, **changes)


def test_each_command_calls_the_function_of_its_name():
    commands = [each.callback for each in app.registered_commands]
    assert len(commands) == 24
    for command in commands:
        assert re.search(rf"api\.{command.__name__}[(,]", inspect.getsource(command))
        assert callable(getattr(api, command.__name__))
