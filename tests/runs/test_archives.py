"""One archive for exports and snapshots: with or without weights, code and a workspace."""

import csv
import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest
import torch

import bench as api
from bench.store.archives import checked_runs, opened_archive
from bench.store.files import write_text
from bench.store.workspace import Workspace
from tests.helpers.params import edited_params
from tests.helpers.user_models import USER_MODEL, USER_RECIPE

STUDY = "extends: base\ntitle: T\nmodel: fpdt\nrows: [{rows}]\n"
XE = "{label: XE, set: {xe.epochs: 1}}"
OTHER = "{label: Other, set: {xe.epochs: 2}}"
SCST = "{label: SCST, set: {xe.epochs: 1, stage: scst}}"


@pytest.fixture
def elsewhere(template, tmp_path, monkeypatch):
    """Changes to a fresh workspace, as on another machine."""

    def change():
        folder = shutil.copytree(template, tmp_path / "elsewhere")
        monkeypatch.chdir(folder)
        return folder

    return change


def set_study(*rows):
    Path("ablations/mine.yaml").write_text(STUDY.format(rows=", ".join(rows)))
    with edited_params() as params:
        params["studies"] = ["mine"]


def phases_trained(log):
    return sorted(re.findall(r"fpdt \w+ (\w+) epoch 1:", log))


def first_line(name="reports/tiny/mine.csv"):
    (line, *_) = csv.DictReader(Path(name).read_text().splitlines())
    return line["CIDEr"], line["CIDEr low"], line["runs"]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["snapshot", "export"])
def test_a_study_goes_on_from_an_archive_without_weights(workspace, bench, stages, elsewhere, kind):
    set_study(XE)
    stages()
    before = first_line()
    assert (
        bench("report", "--snapshot").status == bench("export", "mine", "--no-weights").status == 0
    )
    archive = workspace / ("runs.zip" if kind == "export" else "reports/snapshots/tiny")
    with opened_archive(archive) as opened:
        assert not list(opened.store.root.rglob("*.safetensors"))

    folder = elsewhere()
    shutil.rmtree(".store/features")
    set_study(XE)
    assert bench("import", archive).status == 0
    (run,) = bench("runs", "--json").json
    assert (run["status"], run["warning"]) == ("finished", "It came without its weights.")
    photo = next(folder.glob(".store/local/demo/*/*.png"))
    assert "came without its weights" in bench("caption", run["run"], photo).err
    assert "lacks its weights" in bench("export", run["run"]).err

    assert phases_trained(stages()) == []
    assert not Path(".store/features").exists()
    assert first_line() == before
    assert api.costs(run["run"])["parameters"][0] > 0

    set_study(XE, OTHER)
    assert phases_trained(stages()) == ["xe"]
    # SCST goes on from the weights of XE, which are the only ones that are made again.
    set_study(XE, OTHER, SCST)
    assert phases_trained(stages()) == ["scst", "xe"]
    assert first_line() == before
    assert bench("caption", run["run"], photo).status == 0


@pytest.mark.long
def test_captions_that_came_alone_give_way_when_their_weights_come_out_otherwise(
    workspace, bench, stages, elsewhere
):
    set_study(XE)
    stages("score")
    for file in workspace.glob(".store/[cps]*/*/*.json"):
        checksum = json.loads(
            next(workspace.glob("outputs/tiny/train/checkpoints/*/*.json")).read_text()
        )["checksum"]
        write_text(file, file.read_text().replace(checksum, "of another machine"))
    assert bench("export", "mine", "--no-weights").status == 0

    folder = elsewhere()
    assert bench("import", workspace / "runs.zip").status == 0
    set_study(XE, SCST)
    stages()
    assert "pending" not in Path("reports/tiny/mine.csv").read_text()
    documents = [file.read_text() for file in folder.glob(".store/[cps]*/*/*.json")]
    assert len(documents) == 2 * 3
    assert not [text for text in documents if "of another machine" in text]


@pytest.mark.long
def test_an_export_with_weights_completes_one_without(workspace, bench, elsewhere):
    run = api.train("fpdt", settings={"stage": "xe"}).run
    bench("export", run, "--no-weights", "--out=light.zip")
    bench("export", run)
    photo = next(workspace.glob(".store/local/demo/*/*.png"))
    expected = api.load_run(run).caption(photo)
    elsewhere()
    for name in ("light.zip", "runs.zip", "light.zip"):
        assert bench("import", workspace / name).status == 0
    assert api.load_run(run).caption(photo) == expected


@pytest.mark.long
def test_an_export_carries_the_study_the_profile_and_on_request_the_code(
    workspace, bench, elsewhere
):
    (workspace / "models/mine.py").write_text(USER_MODEL)
    (workspace / "models/mine.yaml").write_text(USER_RECIPE)
    (workspace / "ablations/ours.yaml").write_text("extends: base\ntitle: T\nmodel: mine")
    with edited_params() as params:
        params["profiles"]["lab"] = {"extends": "tiny", "set": {"xe.epochs": 1}}
    command = ["ablate", "ours", "--profile=lab", "--json"]
    ours = bench(*command).json
    (sweep,) = workspace.glob("reports/sweeps/*")
    assert bench("export", sweep).status == 0

    folder = elsewhere()
    with edited_params() as params:
        params["profiles"]["tiny"]["description"] = "Mine."
    told = bench("import", workspace / "runs.zip").out
    assert "Added to the workspace: ablations/ours.yaml, profiles/lab.yaml." in told
    assert "are kept: profiles/tiny.yaml." in told
    assert ("--code" in told, list(folder.glob("models/mine.*"))) == (True, [])
    assert 'class="score"' in (folder / "reports/sweeps" / sweep.name / "index.html").read_text()
    assert Workspace.open().profile.description == "Mine."

    assert bench("import", workspace / "runs.zip", "--code").status == 0
    assert bench(*command).json == [row | {"cached": True} for row in ours]

    (folder / "models/mine.py").write_text("# my edit")
    assert "code/models/mine.py" in bench("import", workspace / "runs.zip", "--code").out
    assert (folder / "models/mine.py").read_text() == "# my edit"


@pytest.mark.long
def test_an_archive_captions_without_a_workspace(workspace, bench, tmp_path, monkeypatch):
    (workspace / "models/mine.py").write_text(USER_MODEL)
    (workspace / "models/mine.yaml").write_text(USER_RECIPE)
    runs = [api.train(model, settings={"stage": "xe"}).run for model in ("fpdt", "mine")]
    photo = next(workspace.glob(".store/local/demo/*/*.png"))
    expected = [api.load_run(run).caption(photo) for run in runs]
    bench("export", runs[0], "--out", tmp_path / "one.zip")
    bench("export", *runs, "--out", tmp_path / "two.zip")
    detector = Workspace.open().profile.lineage["tiny"].set["detector"]["weights"]

    monkeypatch.chdir(tmp_path)
    # The tests' detector is a folder, whose path an archive hides.
    with opened_archive(tmp_path / "one.zip") as archive:
        (record,) = checked_runs(archive)
    shutil.copytree(detector, record.settings.detector.weights)

    loaded = api.load_run("one.zip")
    assert (loaded.id, loaded.caption(photo)) == (runs[0], expected[0])
    assert isinstance(loaded.module, torch.nn.Module)
    assert set(expected[0][0].split()) <= set(loaded.words)
    assert "Name one with --run" in bench("caption", "two.zip", photo).err
    assert "--code runs it" in bench("caption", "two.zip", photo, "--run", runs[1]).err
    (found,) = bench("caption", "two.zip", photo, "--run", runs[1][:6], "--code", "--json").json
    assert [found["caption"]] == expected[1]


@pytest.mark.parametrize(
    "name", ["code/../x.py", "code/.git/hooks/x.py", "/etc/x.yaml", "code/run.sh"]
)
def test_an_archive_writes_nothing_but_plain_files_of_a_workspace(workspace, bench, name):
    with zipfile.ZipFile("odd.zip", "w") as archive:
        archive.writestr(name, "")
    refused = bench("import", "odd.zip", "--code")
    assert (refused.status, "is no file of runs" in refused.err) == (2, True)


@pytest.mark.long
def test_figures_outlive_their_weights(workspace, bench, stages, elsewhere):
    def with_figures():
        set_study(XE)
        with Path("ablations/mine.yaml").open("a") as file:
            file.write("figures: true\n")

    with_figures()
    stages("score")
    assert bench("export", "mine", "--no-weights").status == 0
    elsewhere()
    with_figures()
    assert bench("import", workspace / "runs.zip").status == 0
    assert phases_trained(stages()) == []
    assert "Fused cells at t" in Path("reports/tiny/mine.html").read_text()


def test_a_study_whose_file_has_an_odd_name_is_exported_and_no_table_names_a_path(workspace, bench):
    Path("ablations/my study.yaml").write_text(STUDY.format(rows=XE))
    assert bench("ablate", "ablations/my study.yaml").status == 0
    (folder,) = workspace.glob("reports/sweeps/*")
    assert bench("export", folder).status == 0
    with zipfile.ZipFile("runs.zip") as archive:
        assert "ablations/my study.yaml" in archive.namelist()
    table = json.loads((folder / "result.json").read_text())
    with zipfile.ZipFile("odd.zip", "w") as archive:
        archive.writestr("studies/000-a.json", json.dumps(table | {"name": "../../out"}))
    assert "of its studies/000-a.json, name:" in bench("import", "odd.zip").err
