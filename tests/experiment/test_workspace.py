"""`bench init` and `dvc repro`, as real processes."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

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
        study["claims"] = []
        yaml.dump(study, workspace / f"ablations/{name}.yaml")
    yaml.dump(params, workspace / "params.yaml")
    stages, log = dvc(workspace, "repro")
    assert [stage.partition("@")[0] for stage in stages] == [
        *("data", "plan", "preview", "features", "train", "train"),
        *("baselines", "score", "report"),
    ]
    before, after = log.split("The first rows can be read")
    assert trained_models(before) == {"cptr", "fpdt"}
    assert trained_models(after) == {"lstm_a", "sgae"}
    index = (workspace / "reports/tiny/index.html").read_text()
    assert "FPDT Table 2" in index
    assert "pending" not in index
    assert dvc(workspace, "repro")[0] == ["data@tiny", "plan@tiny"]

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
    assert dvc(workspace, "repro", "plan@tiny")[0] == ["data@tiny", "plan@tiny"]
    stale = json.loads(dvc(workspace, "status", "--json", stages=False)[0][0])
    assert set(stale) - {"data@tiny", "plan@tiny"} == {
        "train@tiny-fpdt_table2",
        "preview@tiny",
        "score@tiny",
    }


@pytest.mark.long
def test_dvc_repro_notices_files_outside_the_workspace_and_behind_a_link(workspace, tmp_path):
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
    trained, retrained, _ = repro()
    assert trained == {"fpdt"}
    assert retrained != ours


def test_an_older_dvc_yaml_is_told_what_it_misses(workspace, bench):
    assert "always_changed" not in bench("stage", "data").err
    pipeline = workspace / "dvc.yaml"
    pipeline.write_text(pipeline.read_text().replace("    always_changed: true\n", ""))
    assert "Add `always_changed: true`" in bench("stage", "data").err


def test_the_first_models_rows_can_be_read_before_any_baseline_trains(workspace, bench):
    yaml = YAML()
    yaml.dump(
        {**yaml.load(workspace / "params.yaml"), "studies": ["fpdt_table2"]},
        workspace / "params.yaml",
    )
    assert trained_models(bench("stage", "preview").err) == {"fpdt"}
    page = workspace / "reports/tiny/fpdt_table2.html"
    text = page.read_text()
    assert (text.count(">pending</td>"), text.count('class="score"')) == (9, 5)
    assert "not finished" in text
    assert "not finished" in page.with_name("index.html").read_text()
    page.unlink()
    assert (bench("report").status, page.read_text()) == (0, text)


def test_a_profiles_own_studies_come_after_the_preview_and_only_in_it(workspace, bench):
    from bench.store.workspace import Workspace

    params = YAML().load(workspace / "params.yaml")
    params["studies"] = ["headline"]
    params["profiles"]["tiny"]["more_studies"] = ["own", "headline"]
    YAML().dump(params, workspace / "params.yaml")
    study = "title: Own\nmodel: cptr\nrows: [{set: {stage: xe, decoder_layers: 3}}]\n"
    (workspace / "ablations/own.yaml").write_text(study)
    assert Workspace.open("tiny").studies == ["headline", "own"]
    assert Workspace.open("demo").studies == ["headline"]

    page = workspace / "reports/tiny/own.html"
    assert bench("stage", "plan").status == 0
    assert bench("stage", "preview").status == 0
    assert ">pending</td>" in page.read_text()
    planned = json.loads((workspace / "outputs/tiny/plan/baselines.json").read_text())
    assert list(planned["studies"]) == ["own"]

    assert trained_models(bench("stage", "baselines").err) == {"cptr"}
    assert list(workspace.glob("outputs/tiny/baselines/**/weights.safetensors"))
    assert bench("stage", "score").status == 0
    assert bench("stage", "report").status == 0
    assert ">pending</td>" not in page.read_text()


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


def test_the_later_stages_read_the_plan_unless_it_is_out_of_date(workspace, bench, monkeypatch):
    from bench.experiment import plan

    expansions = []
    expand = plan._expand
    monkeypatch.setattr(
        plan, "_expand", lambda *given: expansions.append(given[0]) or expand(*given)
    )
    params = workspace / "params.yaml"
    YAML().dump({**YAML().load(params), "studies": ["headline"]}, params)
    for stage in ("plan", "features", "train headline", "preview", "baselines", "score"):
        assert bench("stage", *stage.split()).status == 0
    assert expansions == ["headline"]

    scored = workspace / "outputs/tiny/score/studies/headline.json"
    before = json.loads(scored.read_text())["rows"][0]["runs"]
    params.write_text(params.read_text().replace("lr: 0.02", "lr: 0.01"))
    assert bench("stage", "score").status == 0
    assert json.loads(scored.read_text())["rows"][0]["runs"] != before


def test_a_stage_with_nothing_to_compute_does_not_import_torch(workspace, bench):
    params = workspace / "params.yaml"
    YAML().dump({**YAML().load(params), "studies": ["headline"]}, params)
    for stage in ("plan", "preview"):
        assert bench("stage", stage).status == 0
    program = """
import sys
from bench.cli.studies import stage

for arguments in (["data"], ["train", "headline"], ["preview"], ["baselines"], ["score"]):
    stage(*arguments)
print("torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "False\n", done.stderr
    assert len(list(workspace.glob("outputs/tiny/train/headline/runs/*"))) == 2
