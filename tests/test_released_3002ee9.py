"""The second release's workspace opens whole. As in `test_released.py`, change no test."""

import csv
import json
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.helpers.released import assert_includes, computed, stored

ARCHIVE = Path(__file__).parent / "fixtures/released-3002ee9.tar.xz"
IN_TWO_PRECISIONS = "train shallow --set precision=bf16 --set seed=1"
"""The release gave this run the float32 features that were there."""


@pytest.fixture
def printed(tmp_path, monkeypatch):
    """What each command printed when the workspace was made."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("printed.json").read_text())


def table(path):
    return {row["Model"]: row["CIDEr"] for row in csv.DictReader(path.read_text().splitlines())}


def test_the_same_commands_give_the_same_runs_and_compute_nothing(printed, bench):
    before = computed()
    commands = [c for c in printed if c.split()[0] in ("import-run", "train", "ablate", "caption")]
    assert len(commands) == 5
    commands.remove(IN_TWO_PRECISIONS)
    for command in commands:
        expected = printed[command]
        if command.startswith("ablate"):
            expected = [row | {"cached": True} for row in expected]
        assert_includes(bench(*command.split(), "--json").json, expected)
    assert computed() == before


def test_a_run_that_was_not_wholly_in_its_precision_still_decodes_as_it_did(printed, bench):
    run = printed[IN_TWO_PRECISIONS]
    assert_includes(bench("evaluate", run["run"], "--json").json["scores"], run["scores"]["test"])
    assert bench(*IN_TWO_PRECISIONS.split(), "--json").json["run"] != run["run"]


def test_its_runs_and_its_claims_are_listed_as_they_were(printed, bench):
    for command in ("runs", "report"):
        assert_includes(bench(command, "--json").json, printed[command])


def test_its_tables_and_its_snapshot_render_from_what_it_stored(printed, bench):
    files = [Path("reports/tiny/sources.csv"), Path("reports/snapshots/tiny/sources.csv")]
    before = [table(file) for file in files]
    assert len(before[0]) == 5
    for command in (["report"], ["report", "--from-snapshot"], ["report", "--snapshot"]):
        assert bench(*command).status == 0
        assert [table(file) for file in files] == before


def test_its_study_trains_nothing_and_gives_the_same_table(printed, bench, stages):
    before = table(Path("reports/tiny/sources.csv"))
    weights = sorted(Path(".store/checkpoints").iterdir())
    assert bench("init", "--renew", ".").status == 0
    stages()
    assert sorted(Path(".store/checkpoints").iterdir()) == weights
    assert table(Path("reports/tiny/sources.csv")) == before


def test_its_export_is_taken_in_and_decodes_as_it_did(printed, bench):
    run = stored("runs", printed["train shallow"]["run"])
    captions = stored("predictions", run["predictions"]["test"])["captions"]
    for folder in (".store", "outputs"):
        shutil.rmtree(folder)
    assert bench("import", "runs.zip").status == 0
    assert len(bench("runs", "--json").json) == 2

    shutil.rmtree(".store/predictions")
    assert bench("evaluate", run["id"]).status == 0
    assert stored("predictions", run["predictions"]["test"])["captions"] == captions


def test_an_interrupted_run_goes_on_where_it_stopped(printed, bench):
    (unfinished,) = (run for run in printed["runs"] if run["status"] == "unfinished")
    outcome = bench("train", "shallow", "--set", "seed=7", "--json")
    assert "resuming after 1 epochs, 2 steps" in outcome.err
    assert outcome.json["run"] == unfinished["run"]


def test_its_claims_keep_their_caveats_when_the_store_has_lost_their_scores(printed, bench):
    shutil.rmtree(".store")
    for folder in Path("outputs").glob("**/scores"):
        shutil.rmtree(folder)
    outcome = bench("report", "--json")
    assert "keeps an earlier version's tests" in outcome.err
    claims = outcome.json
    for claim in claims:
        assert claim["caveats"].pop(0).startswith("An earlier version judged this")
    assert_includes(claims, printed["report"])


def test_its_snapshot_is_taken_in_and_then_its_study_trains_nothing(printed, bench, stages):
    before = table(Path("reports/tiny/sources.csv"))
    imported = [run for run in printed["runs"] if run["stage"] == "authors"]
    kept = [Path(".store/runs", run["run"]) for run in imported]
    kept += [
        Path(".store/checkpoints", run["settings"]["authors"]["checkpoint"]) for run in imported
    ]
    shutil.rmtree("outputs")
    for kind in ("checkpoints", "predictions", "scores", "runs"):
        for folder in set(Path(".store", kind).iterdir()) - set(kept):
            shutil.rmtree(folder)

    assert bench("import", "reports/snapshots/tiny").status == 0
    assert bench("init", "--renew", ".").status == 0
    assert "epoch" not in stages()
    assert table(Path("reports/tiny/sources.csv")) == before
