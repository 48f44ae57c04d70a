"""A workspace that the released commit made opens whole, and none of its work is done again.

These tests use only the commands, the Python API and the stored files. Do not change them to suit
a change in the code: they hold what users have on their disks and in their scripts. Only a step
that the changelog asks of users may be added.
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


def test_its_copies_under_the_built_in_names_are_refused_with_the_changelogs_step(released, bench):
    Path("models/my_cptr.py").rename("models/cptr.py")
    Path("models/my_cptr.yaml").rename("models/cptr.yaml")
    refused = bench("runs")
    assert (refused.status, "delete it if it is an earlier release's copy" in refused.err) == (
        2,
        True,
    )


def test_its_dvc_yaml_is_refused_until_it_is_renewed_and_then_nothing_is_computed(
    released, bench, stages
):
    def runs():
        return {file.parent.name for file in Path("outputs").glob("**/runs/*/run.json")}

    before, exported = computed(), runs()
    older = Path("dvc.yaml").read_text()
    for stage in ("data", "plan", "train depth", "preview", "baselines", "report"):
        refused = bench("stage", *stage.split(), "--profile", "tiny")
        assert (refused.status, "`bench init --renew .`" in refused.err) == (2, True)

    assert "dvc.yaml.old" in bench("init", "--renew", ".").out
    assert "dvc.yaml.old" not in bench("init", "--renew", ".").out
    assert Path("dvc.yaml.old").read_text() == older
    shutil.rmtree("outputs")
    stages()
    assert computed() == before
    assert runs() == exported != set()


@pytest.mark.long
def test_dvc_repro_goes_on_after_the_renewal(released, bench):
    def weights():
        return {file: data for file, (_, data) in computed().items()}

    before = weights()
    shutil.rmtree("reports/tiny")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "DVC_SITE_CACHE_DIR": str(released.parent / "site")}
    command = [sys.executable, "-m", "dvc", "repro"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode != 0, "bench init --renew" in done.stderr) == (True, True)
    assert bench("init", "--renew", ".").status == 0
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "epoch" not in done.stderr
    assert weights() == before
    assert "FPDT beats mine" in Path("reports/tiny/index.html").read_text()
