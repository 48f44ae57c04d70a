"""A workspace that the released commit made opens whole, and none of its work is done again.

These tests use only the commands, the Python API and the stored files. Do not change them to suit
a change in the code: they hold what users have on their disks and in their scripts.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import bench as api
from tests.helpers.released import assert_includes, computed, stored

ARCHIVE = Path(__file__).parent / "fixtures/released-4ccd662.tar.xz"
STAGES = ["data", "plan", "features", "train depth", "train models"]
STAGES += ["preview", "baselines", "score", "report"]


@pytest.fixture
def released(tmp_path, monkeypatch):
    folder = tmp_path / "released"
    folder.mkdir()
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def printed(released):
    """What each command printed when the workspace was made."""
    return json.loads((released / "printed.json").read_text())


def test_the_archive_is_small():
    assert ARCHIVE.stat().st_size < 2_000_000


def test_the_same_commands_give_the_same_runs_and_compute_nothing(released, printed, bench):
    before = computed()
    commands = [c for c in printed if c.split()[0] in ("train", "ablate", "search", "caption")]
    assert len(commands) == 7
    for command in commands:
        outcome = bench(*command.split(), "--json")
        expected = printed[command]
        if command.startswith("ablate"):
            expected = [row | {"cached": True} for row in expected]
        if command.startswith("search"):
            # The release's interval counted the interaction of seeds and images twice.
            assert outcome.json["gain"].keys() == expected["gain"].keys()
            expected = expected | {"gain": {"difference": expected["gain"]["difference"]}}
        assert outcome.status == 0, outcome.err
        assert_includes(json.loads(outcome.out.replace(f"{released}/", "")), expected)
    assert computed() == before


def test_its_runs_are_listed_as_they_were(printed, bench):
    assert_includes(bench("runs", "--json").json, printed["runs"])
    assert {run["status"] for run in printed["runs"]} == {"finished", "unfinished"}
    scored = {run["run"] for run in printed["runs"] if run["scores"]}
    assert set(api.results()["run"]) == scored


def test_a_predictions_file_scores_as_it_did(printed, bench):
    (command,) = (command for command in printed if command.startswith("score"))
    assert bench(*command.split(), "--json").json["scores"] == pytest.approx(
        printed[command]["scores"]
    )


def test_every_run_decodes_to_the_captions_that_it_stored(released, printed, bench):
    runs = [stored("runs", run["run"]) for run in printed["runs"] if run["status"] == "finished"]
    expected = {
        key.name: stored("predictions", key.name) for key in Path(".store/predictions").iterdir()
    }
    for folder in (".store/predictions", "outputs"):
        shutil.rmtree(folder)
    assert {run["model"] for run in runs} == {"cptr", "fpdt", "eta", "sgae", "mine", "my_fpdt"}
    for run in runs:
        split, key = next((s, key) for s, key in run["predictions"].items() if key in expected)
        assert bench("evaluate", run["id"], "--split", split).status == 0
        assert stored("predictions", key)["captions"] == expected[key]["captions"]


def test_an_interrupted_run_goes_on_where_it_stopped(printed, bench):
    (unfinished,) = (run for run in printed["runs"] if run["status"] == "unfinished")
    outcome = bench("train", "mine", "--set", "seed=7", "--json")
    assert outcome.json["run"] == unfinished["run"]
    assert "resuming after 1 epochs, 2 steps" in outcome.err


def test_a_search_keeps_its_trials_and_takes_more(printed, bench):
    (command,) = (command for command in printed if command.startswith("search"))
    trials = bench(*command.replace("--trials 3", "--trials 4").split(), "--json").json["trials"]
    assert_includes(trials[:3], printed[command]["trials"])
    assert trials[3]["status"] == "complete"


def test_its_reports_and_its_snapshot_render_from_what_it_stored(released, bench):
    def scores():
        tables = {f: f.read_text().splitlines() for f in Path("reports").glob("**/*.csv")}
        return {f: [row["CIDEr"] for row in csv.DictReader(lines)] for f, lines in tables.items()}

    before = scores()
    for file in before:
        file.unlink()
    assert bench("report").status == 0
    assert bench("report", "--from-snapshot").status == 0
    expected = dict(before)
    for file in Path("reports/snapshots/tiny").glob("*.csv"):
        expected[Path("reports/snapshots/tiny.with-photos", file.name)] = before[file]
    assert scores() == expected
    assert len(before) == 6


def test_the_users_copies_of_the_built_in_models_still_build(printed, bench):
    def sizes(models):
        return {m["name"]: m["parameters"] for m in models if m["name"].startswith("my_")}

    assert sizes(bench("models", "--json").json) == sizes(printed["models"])
    assert len(sizes(printed["models"])) == 16


def test_unchanged_copies_under_the_built_in_names_are_still_those_models(released, printed, bench):
    for file in list(Path("models").glob("my_*")):
        original = file.read_text().replace("from .my_", "from .")
        file.with_name(file.name.removeprefix("my_")).write_text(original)
    assert_includes(bench("runs", "--json").json, printed["runs"])


def test_every_stage_runs_by_its_name_and_computes_nothing(released, bench):
    def runs():
        return sorted(Path("outputs").glob("**/runs/*/run.json"))

    before, exported = computed(), runs()
    shutil.rmtree("outputs")
    for stage in STAGES:
        outcome = bench("stage", *stage.split(), "--profile", "tiny")
        assert outcome.status == 0, outcome.err
    assert computed() == before
    assert runs() == exported != []


@pytest.mark.long
def test_its_own_dvc_yaml_runs(released):
    def weights():
        return {file: data for file, (_, data) in computed().items()}

    before = weights()
    shutil.rmtree("reports/tiny")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "DVC_SITE_CACHE_DIR": str(released.parent / "site")}
    command = [sys.executable, "-m", "dvc", "repro", "--force"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "epoch" not in done.stderr
    assert weights() == before
    assert "FPDT beats mine" in Path("reports/tiny/index.html").read_text()
