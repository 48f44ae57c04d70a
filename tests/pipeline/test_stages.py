"""`bench init` and `dvc repro`, as real processes."""

import csv
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
from ruamel.yaml import YAML

from bench.config.params import BUNDLED
from bench.experiment.execute.training import train_run
from bench.experiment.pictures import Figures
from bench.launch.stopping import Stopped
from bench.reporting.pages import render_profile
from bench.store.workspace import Workspace
from tests.helpers.params import edited_params

STAGES = ["plan", "features", "train", "score", "report"]
CACHED = ".dvc/cache/files/md5/*/*"


def dvc(folder, *arguments, stages=True):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "DVC_SITE_CACHE_DIR": str(folder.parent / "site")}
    command = [sys.executable, "-m", "dvc", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return re.findall(r"Running stage '(.*)'", done.stdout) if stages else [
        done.stdout
    ], done.stderr


def reports(folder):
    return {file.name: file.read_bytes() for file in folder.glob("reports/tiny/**/*.*")}


def inodes(folder, pattern):
    found = {file.stat().st_ino for file in folder.glob(pattern)}
    assert found
    return found


def trained_models(log):
    return set(re.findall(r"(\w+) \w+ xe epoch", log))


@pytest.mark.long
def test_dvc_repro_runs_only_what_changed_and_pulled_results_are_reused(
    workspace, bench, tmp_path, monkeypatch, plots
):
    yaml = YAML()
    params = yaml.load(workspace / "params.yaml")
    params["studies"] = ["cptr_table2", "fpdt_table2"]
    for name in params["studies"]:  # two baselines a table keep this short
        study = yaml.load(workspace / f"ablations/{name}.yaml")
        kept = ("cptr", "fpdt", "lstm_a", "sgae")
        study["rows"] = [row for row in study["rows"] if row["model"] in kept]
        study["claims"], study["finding"] = [], None
        yaml.dump(study, workspace / f"ablations/{name}.yaml")
    yaml.dump(params, workspace / "params.yaml")
    stages, log = dvc(workspace, "repro")
    assert [stage.partition("@")[0] for stage in stages] == STAGES
    before, after = log.split("The first rows can be read")
    assert trained_models(before) == {"cptr", "fpdt"}
    assert trained_models(after) == {"lstm_a", "sgae"}
    index = (workspace / "reports/tiny/index.html").read_text()
    assert "FPDT Table 2" in index
    assert "pending" not in index
    assert dvc(workspace, "repro")[0] == ["plan@tiny"]

    # The store, the outputs and DVC's cache hold one copy, and nothing writes through a link.
    stored = inodes(workspace, ".store/**/*.safetensors")
    assert inodes(workspace, "outputs/**/*.safetensors") <= stored
    assert inodes(workspace, ".store/checkpoints/*/*.safetensors") <= inodes(workspace, CACHED)
    assert bench("report").status == 0
    for file in workspace.glob(CACHED):
        assert (file.parent.name + file.stem) == hashlib.md5(file.read_bytes()).hexdigest()

    dvc(workspace, "remote", "add", "--default", "shelf", tmp_path / "remote")
    dvc(workspace, "push")
    left_out = shutil.ignore_patterns(".store", "outputs", "cache", "tmp", "tiny")
    colleague = shutil.copytree(workspace, tmp_path / "colleague", ignore=left_out)
    dvc(colleague, "pull")
    assert reports(colleague) == reports(workspace) != {}
    monkeypatch.chdir(colleague)
    outcome = bench("train", "fpdt", "--json")
    assert outcome.json["run"] in (colleague / "reports/tiny/fpdt_table2.html").read_text()
    assert "epoch" not in outcome.err
    assert "Extracting" not in outcome.err
    runs = {run["model"]: run["run"] for run in bench("runs", "--json").json}
    photo = next(colleague.glob(".store/local/demo/*/*.png"))
    captioned = bench("caption", runs["lstm_a"], photo, "--json")  # with the pulled predictor
    assert (len(captioned.json), captioned.err) == (1, "")
    shutil.rmtree(colleague / "reports/tiny")
    assert bench("report").status == 0
    assert reports(colleague) == reports(workspace)

    params["profiles"]["tiny"]["models"]["fpdt"]["t"] = 0.5
    yaml.dump(params, workspace / "params.yaml")
    assert dvc(workspace, "repro", "plan@tiny")[0] == ["plan@tiny"]
    stale = json.loads(dvc(workspace, "status", "--json", stages=False)[0][0])
    assert set(stale) == {"plan@tiny", "train@tiny", "score@tiny"}


@pytest.mark.long
def test_dvc_repro_notices_files_outside_the_workspace_and_behind_a_link(
    workspace, bench, tmp_path
):
    (source,) = workspace.glob(".store/local/demo/*/")
    outside = shutil.copytree(source, tmp_path / "outside")
    (workspace / "data/linked").symlink_to(outside)
    listing = outside / "dataset_demo.json"
    theirs = {f"val-{number:05}.png": "a red circle" for number in range(6)}
    (tmp_path / "theirs.json").write_text(json.dumps(theirs))
    (workspace / "ablations/mine.yaml").write_text(
        "extends: base\ntitle: T\nrows: [{model: fpdt}, {predictions: ../theirs.json}]"
    )
    yaml = YAML()
    params = yaml.load(workspace / "params.yaml") | {"studies": ["mine"], "first": None}
    params["profiles"]["tiny"]["data"] = {"path": "data/linked"}
    yaml.dump(params, workspace / "params.yaml")

    def repro():
        _, log = dvc(workspace, "repro")
        _, ours, others = (workspace / "reports/tiny/mine.csv").read_text().splitlines()
        return trained_models(log), ours, others

    _, ours, others = repro()
    (tmp_path / "theirs.json").write_text(json.dumps(theirs).replace("red circle", "blue square"))
    trained, same, changed = repro()
    assert (trained, same) == (set(), ours)
    assert changed != others

    listing.write_text(listing.read_text().replace("picture", "drawing"))
    assert trained_models(dvc(workspace, "repro", "train@tiny")[1]) == {"fpdt"}
    assert bench("report").status == 0
    assert ours not in (workspace / "reports/tiny/mine.csv").read_text()


def test_init_overwrites_nothing_and_copies_no_model(bench, tmp_path):
    folder = tmp_path / "new place"
    assert bench("init", folder, "--profile", "paper").status == 0
    assert YAML().load(folder / "params.yaml")["profile"] == "paper"
    assert not list(folder.glob("models/*.py"))
    assert "- bench" not in (folder / "dvc.yaml").read_text()
    (folder / "params.yaml").write_text("mine")
    outcome = bench("init", folder)
    assert (outcome.status, (folder / "params.yaml").read_text()) == (2, "mine")


@pytest.mark.parametrize("command", [["train", "cptr"], ["runs"], ["report"], ["features"]])
def test_outside_a_workspace_the_error_says_how_to_make_one(bench, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    outcome = bench(*command)
    assert outcome.status == 2
    assert "bench init" in outcome.err


@pytest.fixture
def stopped_after_the_first_models(monkeypatch):
    """Has the stage `train` stop as with Ctrl-C, once it has rendered the first rows."""
    from bench.pipeline import stages

    def render_and_stop(*arguments):
        render_profile(*arguments)
        raise Stopped

    @contextmanager
    def stopping():
        with monkeypatch.context() as patch:
            patch.setattr(stages, "render_profile", render_and_stop)
            yield

    return stopping


@pytest.mark.long
def test_the_first_models_rows_can_be_read_before_any_baseline_trains(
    workspace, bench, stages, stopped_after_the_first_models, page
):
    with edited_params() as params:
        params["studies"] = ["fpdt_table2"]
    stages("features")
    with stopped_after_the_first_models():
        assert trained_models(bench("stage", "train").err) == {"fpdt"}
    path = workspace / "reports/tiny/fpdt_table2.html"
    text = path.read_text()
    assert (text.count(">pending</td>"), text.count('class="score"')) == (9, 5)
    page.set_viewport_size({"width": 390, "height": 800})
    for shown in (path, path.with_name("index.html")):
        page.goto(shown.as_uri())
        assert page.get_by_text("not finished").first.bounding_box()["y"] < 800
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

    path.unlink()
    assert (bench("report").status, path.read_text()) == (0, text)
    assert "lacks captions" in bench("stage", "score").err


@pytest.mark.long
def test_after_an_interruption_the_old_numbers_never_come_back(
    workspace, bench, stages, stopped_after_the_first_models
):
    (workspace / "ablations/mine.yaml").write_text(
        "extends: base\ntitle: T\nrows: [{model: fpdt}, {model: m2}]"
    )
    with edited_params() as params:
        params["studies"] = ["mine"]
    stages()
    table = workspace / "reports/tiny/mine.csv"
    old = table.read_text()

    with edited_params() as params:
        params["profiles"]["tiny"]["set"]["xe"]["epochs"] = 1
    stages("features")
    with stopped_after_the_first_models():
        assert bench("stage", "train").status == 143
    newer = table.read_text()
    assert ("pending" in newer, "1 of XE" in newer, "4 of XE" in old) == (True, True, True)
    for command in (["report"], ["report", "--snapshot"]):
        assert bench(*command).status == 0
    assert table.read_text() == newer == (workspace / "reports/snapshots/tiny/mine.csv").read_text()


@pytest.mark.long
def test_a_profiles_own_studies_come_after_the_first_rows_and_only_in_it(workspace, stages):
    with edited_params() as params:
        params["studies"] = ["mine"]
        params["profiles"]["tiny"]["more_studies"] = ["own", "mine"]
    for name, model in (("mine", "fpdt"), ("own", "cptr")):
        (workspace / f"ablations/{name}.yaml").write_text(
            f"extends: base\ntitle: T\nmodel: {model}"
        )
    assert Workspace.open("tiny").studies == ["mine", "own"]
    assert Workspace.open("demo").studies == ["mine"]

    before, after = stages().split("The first rows can be read")
    assert (trained_models(before), trained_models(after)) == ({"fpdt"}, {"cptr"})
    assert len(list(workspace.glob("outputs/tiny/train/checkpoints/*/weights.safetensors"))) == 2
    assert ">pending</td>" not in (workspace / "reports/tiny/own.html").read_text()


def test_a_profile_leaves_studies_out_and_a_misspelt_one_is_refused(workspace, bench):
    with edited_params() as params:
        params["studies"] = ["headline", "scst"]
        params["profiles"]["tiny"]["without_studies"] = ["headline"]
    assert Workspace.open("tiny").studies == ["scst"]
    assert Workspace.open("demo").studies == ["headline", "scst"]

    with edited_params() as params:
        params["profiles"]["tiny"]["without_studies"] = ["hedline"]
    refused = bench("stage", "plan")
    assert (refused.status, "hedline" in refused.err, "headline" in refused.err) == (2, True, True)


@pytest.mark.long
def test_figures_are_stored_with_their_run_and_not_after_all_runs(workspace, bench, stages):
    # The second study wants the same captions without figures.
    (workspace / "ablations/plain.yaml").write_text("extends: base\ntitle: T\nmodel: fpdt")
    (workspace / "ablations/mine.yaml").write_text(
        "extends: base\ntitle: T\nfigures: true\nrows: [{model: fpdt}, {model: m2}]"
    )
    with edited_params() as params:
        params["studies"] = ["mine", "plain"]
        params["first"] = None
    stages("features")
    drawn = []

    def train_or_stop(run, resources):
        if run.model == "m2":
            drawn.extend(resources.store.root.glob("figures/*/figures.json"))
            raise Stopped(15)
        train_run(run, resources)

    with mock.patch("bench.experiment.execute.train_run", train_or_stop):
        assert bench("stage", "train").status == 143
    (path,) = drawn
    assert Figures.load(path).photos


@pytest.mark.long
def test_only_planning_and_training_import_torch(workspace, stages):
    with edited_params() as params:
        params["studies"] = ["headline"]
    stages("train")
    program = """
import sys
from bench import api
for name in ("features", "score", "report"):
    api.stage(name)
print("torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "False\n", done.stderr
    assert 'class="score"' in (workspace / "reports/tiny/headline.html").read_text()


@pytest.mark.long
def test_dvcs_views_show_the_scores_and_a_changed_setting_in_a_clone(workspace, monkeypatch):
    """In a clone, the `params.yaml` that the package ships is the very one that is edited."""
    for folder in ("bench", "models"):
        shutil.copytree(BUNDLED / folder, workspace / folder, dirs_exist_ok=True)
    monkeypatch.setenv("PYTHONPATH", str(workspace))
    (workspace / ".dvc/config.local").unlink(missing_ok=True)
    (workspace / "ablations/mine.yaml").write_text(
        "extends: base\ntitle: T\nmodel: fpdt\ngrid: {t: [0.2, 1]}\nrows: [{seeds: {flickr8k: 9}}]"
    )
    with edited_params() as params:
        params["studies"] = ["mine"]
    for command in (
        "init -q",
        "config user.name a",
        "config user.email a@example.org",
        "add -A",
        "commit -qm Start",
    ):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    with edited_params() as params:
        del params["profiles"]["flickr8k"]  # which a shipped study may still name

    dvc(workspace, "exp", "run", "-n", "short", "-S", "profiles.tiny.set.xe.epochs=2")
    (shown,), _ = dvc(workspace, "exp", "show", "--csv", stages=False)
    (line,) = (each for each in csv.DictReader(shown.splitlines()) if each["Experiment"] == "short")
    assert {name: value for name, value in line.items() if name.startswith("set.")} == {
        "set.xe.epochs": "2"
    }

    table = list(csv.DictReader((workspace / "reports/tiny/mine.csv").read_text().splitlines()))
    assert float(line["val.t=0.2.CIDEr"]) == pytest.approx(float(table[0]["CIDEr"]), abs=0.005)
    (metrics,), _ = dvc(workspace, "metrics", "show", stages=False)
    assert line["val.t=0.2.CIDEr"] in metrics
    (plots,), _ = dvc(workspace, "plots", "show", "--json", stages=False)
    points = {
        title: len(each[0]["content"]["data"]["values"])
        for title, each in json.loads(plots)["data"].items()
    }
    assert sorted(points.values()) == [2, 2 * 2]  # a point for each row, and for each of its epochs
