"""Verdicts as users meet them: with their caveats, their marks, and what would decide them."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from bench.config.folding import nested
from bench.config.schema import replaced
from bench.config.settings import RunSettings
from bench.experiment.measure.analysis import analyse, up_to_date
from bench.experiment.measure.caveats import training_of, with_caveats
from bench.experiment.table import ALL_REFERENCES, Findings, Scoring, StudyResult
from bench.metrics.registry import metrics_of
from bench.reporting.caveats import caveat_texts, disagreement
from bench.reporting.claims import shown_claims
from bench.store.archives import opened_archive
from bench.store.records import load_record
from bench.store.store import Store
from bench.store.workspace import Workspace
from tests.helpers.archives import studies_in
from tests.helpers.earlier_study import ARCHIVE, CHECKOUT, DATA, STUDIES
from tests.helpers.tables import with_row

STUDY = """
extends: base
title: T
model: fpdt
rows:
  - {id: a, label: A, set: {t: 0.1}}
  - {id: b, label: B, set: {t: 0.1, xe.lr: 1e-9, xe.epochs: 1, data.train_images: 8}}
claims: [{text: Mine, row: a}]
"""


@pytest.fixture(scope="module")
def released():
    """Two tables of the first release's Flickr8k study, with the data of CPTR's ablations."""
    with opened_archive(Path(__file__).parents[1] / "fixtures/released-flickr8k.tar.xz") as archive:
        yield archive.store.root


@pytest.fixture(scope="module")
def released_verdicts(released):
    """The verdicts on CPTR's ablations, which the release stored, by today's rules."""
    judged = up_to_date(studies_in(released)["cptr_table3"], Store(released), metrics_of(None))
    shown = shown_claims(judged, Workspace.open(root=CHECKOUT))
    return {each.verdict.claim.text: each for each in shown}


def test_a_stand_in_is_no_test_of_the_papers_claim(released_verdicts):
    resolution = released_verdicts["384 pixels beat 224"]
    assert (resolution.verdict.verdict, resolution.verdict.showed) == ("inconclusive", "supported")
    assert 'tested is "resolution 224 beats 112, encoder frozen' in resolution.caveats[1]
    assert any("still improving" in caveat for caveat in resolution.caveats)
    assert any("stays random" in c for c in released_verdicts["Pretraining is vital"].caveats)


def test_a_verdict_says_why_the_table_has_no_mark(released_verdicts):
    verdict = released_verdicts["Fine-tuning the ViT on ImageNet 2012 helps"]
    assert (verdict.verdict.verdict, verdict.outcome) == ("inconclusive", "ahead, on one seed")
    assert verdict.disagreement == ""  # its Holm p is 0.046
    cell = replaced(verdict.result.rows[1].measured[""], holm_p=0.07)
    unmarked = with_row(verdict.result, 1, findings=Findings(measured={"": cell}))
    text = disagreement(verdict.verdict, unmarked)
    assert text.startswith("The table does not mark this difference (Holm p = 0.070)")


def test_an_older_verdict_counts_for_nothing_without_its_scores(released, tmp_path, capsys):
    kept = up_to_date(studies_in(released)["cptr_table2"], Store(tmp_path), metrics_of(None))
    assert [(v.verdict, v.reason) for v in kept.verdicts] == [("inconclusive", "older rules")]
    assert "earlier version" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("study", "measured", "reason"),
    [
        ("fpdt_table3", None, "the profile trains no ensemble of X-Transformer"),
        ("fpdt_table2", None, "there is no run of X-Transformer"),
        ("fpdt_table3", Scoring(missing="pending"), "X-Transformer is still to be trained"),
        ("fpdt_table3", Scoring(missing="failed"), "the run of X-Transformer failed"),
        ("fpdt_table3", Scoring(missing="no references"), "the split has no references"),
    ],
)
def test_a_claim_that_was_not_run_says_why(workspace, study, measured, reason):
    result = STUDIES[study]
    (verdict,) = result.verdicts
    rows = [result.rows[place] for place in result.rows_of(verdict.claim)]
    cells = {} if measured is None else {ALL_REFERENCES: measured}
    rows[1] = rows[1].model_copy(update={"scorings": cells, "findings": Findings()})

    judged = analyse(result.model_copy(update={"rows": rows}), Store(DATA), metrics_of(None))
    (shown,) = shown_claims(judged, Workspace.open())
    assert str(shown).splitlines()[0].endswith(f": not run, because {reason}")


@pytest.mark.long
def test_from_one_seed_to_a_verdict_by_the_pages_own_command(workspace, bench):
    (workspace / "ablations/mine.yaml").write_text(STUDY)
    assert "on one seed" in bench("ablate", "mine").out
    (claim,) = bench("report", "--json").json
    assert claim.keys() == {
        "study",
        "paper",
        "claim",
        "verdict",
        "finding",
        "seeds",
        "caveats",
        "notes",
    }
    assert (claim["claim"], claim["verdict"], claim["seeds"]) == ("Mine", "inconclusive", 1)
    caveats = " ".join(claim["caveats"])
    assert "training images differ: 16 for A; 8 for B" in caveats
    assert "epochs differ: 4 of XE for A; 1 of XE for B" in caveats
    refused = bench("power", "mine")
    assert (refused.status, "Run a pilot first" in refused.err) == (2, True)

    (page,) = workspace.glob("reports/sweeps/*/index.html")
    command = BeautifulSoup(page.read_text(), "html.parser").select_one(".advice code").text
    rows = bench(*shlex.split(command)[1:], "--json").json
    assert max(claim["seeds"] for claim in bench("report", "--json").json) >= 3
    (large,) = bench("power", "mine", "--effect", 500, "--json").json
    (small,) = bench("power", "mine", "--effect", 0.01, "--json").json
    assert large.keys() == {"comparison", "detectable", "seeds", "images", "notes"}
    assert (large["comparison"], large["seeds"], large["images"]) == ("A minus B", 2, 6)
    assert small["detectable"] == large["detectable"] > 0
    assert small["seeds"] is None

    sides = [row["run"].replace(" ", ",") for row in rows]
    (direct,) = bench("power", *sides, "--split", "val", "--effect", 500, "--json").json
    assert direct | {"notes": 0} == pytest.approx(large | {"notes": 0})


@pytest.mark.long
def test_fixed_systems_are_judged_over_images(workspace, bench):
    bench("train", "fpdt", "--set=stage=xe")
    (manifest,) = workspace.glob(".store/data/*/manifest.json")
    images = [i for i in json.loads(manifest.read_text())["images"] if i["split"] == "val"]
    for name, text in (
        ("good", lambda i: i["references"][0]),
        ("bad", lambda i: "zebra with a hat on"),
    ):
        (workspace / f"{name}.json").write_text(json.dumps({i["id"]: text(i) for i in images}))

    found = {}
    for fixed in ("true", "false"):
        rows = [f"{{label: {n}, predictions: {n}.json, fixed: {fixed}}}" for n in ("good", "bad")]
        study = f"title: T\nrows: [{', '.join(rows)}]\nclaims: [{{text: Mine, row: good}}]"
        (workspace / f"ablations/{fixed}.yaml").write_text(study)
        assert bench("ablate", fixed).status == 0
        (path,) = workspace.glob(f"reports/sweeps/*{fixed}*/result.json")
        table = BeautifulSoup(path.with_name("index.html").read_text(), "html.parser").table.text
        found[fixed] = (StudyResult.load(path).verdicts[0].verdict, "*" in table, "°" in table)
    assert found == {"true": ("supported", True, False), "false": ("inconclusive", False, True)}

    pair = ("good.json", "bad.json", "--profile", "tiny", "--split", "val")
    assert "ahead, on one seed" in bench("compare", *pair).out
    assert "one seed on each side" in bench("power", *pair).err
    (power,) = bench("power", *pair, "--fixed", "--json").json
    assert (power["seeds"], power["images"] > 6) == (None, True)


def test_the_power_of_a_snapshots_study(workspace, bench):
    (workspace / "reports/snapshots/flickr8k").mkdir(parents=True)
    shutil.copy(ARCHIVE, workspace / "reports/snapshots/flickr8k/data.zip")
    found = bench("power", "scst", "--profile", "flickr8k", "--effect", 3)
    assert "CPTR, SCST minus CPTR, XE: 3 seeds on 1,000 images can detect" in found.out
    assert "more of training" in found.out
    assert "0.01 or more" in bench("power", "scst", "--effect", 0).err
    assert "no stored result of 'absent'" in bench("power", "absent").err


def test_a_stored_difference_without_variance_loses_its_p_and_its_verdict(released):
    (path,) = released.glob("studies/*cptr_table3.json")
    older = json.loads(path.read_text())
    certain = {"difference": 1.0, "low": 1.0, "high": 1.0, "p": 0.0}
    older["verdicts"][0].update(verdict="supported", difference=dict(certain))
    older["rows"][0]["measured"][""].update(against_baseline=certain, holm_p=0.0)
    migrated = StudyResult.parse(older | {"version": 1}, path)
    cell = migrated.rows[0].measured[""]
    assert (cell.against_control.p, cell.holm_p) == (1, 1)
    assert (migrated.verdicts[0].verdict, migrated.verdicts[0].difference.p) == ("inconclusive", 1)


def caveats_if_the_rival_had(**changes):
    """The sentences for the committed claim on CPTR's SCST, had XE's runs had other settings."""
    result = STUDIES["scst"]
    verdict = result.verdicts[0]
    runs = {
        at: [load_record(Store(DATA), run) for run in row.runs]
        for at, row in enumerate(result.rows)
    }
    _, rival = result.rows_of(verdict.claim)
    values = nested(runs[rival][0].settings.model_dump(mode="json"), changes)
    runs[rival] = [replaced(run, settings=RunSettings(**values)) for run in runs[rival]]
    findings = Findings(training=training_of(runs[rival], 3, result, Store(DATA)))
    result = with_row(result, rival, findings=findings)
    return " ".join(caveat_texts(with_caveats(verdict, result, runs), result))


def test_a_rows_one_changed_setting_is_the_subject_and_any_further_one_a_caveat():
    assert "learning rates differ" not in caveats_if_the_rival_had()  # they differ in `stage` alone
    found = caveats_if_the_rival_had(**{"decode.beam": 7})
    assert 'The beams differ: 3 for "CPTR, SCST"; 7 for "CPTR, XE".' in found
    assert "differ in several settings: decode.beam, stage." in found


def test_a_trained_vits_own_rate_is_no_second_difference_but_its_augmentation_is():
    trained = {"stage": "scst", "vit.frozen": False, "phases.xe.encoder_lr": 5e-5}
    assert "several settings" not in caveats_if_the_rival_had(**trained)
    found = caveats_if_the_rival_had(**trained, **{"phases.xe.augment": ["flip"]})
    assert "differ in several settings: vit.frozen, xe.augment." in found
