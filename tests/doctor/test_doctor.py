"""`bench doctor`, on a sound workspace and on ones with planted problems."""

import json
import shutil
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from tests.helpers.feature_files import write_captions, write_hdf5


@pytest.fixture
def doctor(workspace, bench):
    """Runs the doctor on a study of both papers' models, and returns its problems by check."""
    (workspace / "ablations/two.yaml").write_text(
        "title: Two\nrows: [{model: cptr, set: {stage: xe}}, {model: fpdt, set: {stage: xe}}]"
    )

    def run(*settings, studies=("two",)):
        outcome = bench("doctor", *studies, *(f"--set={each}" for each in settings), "--json")
        found = json.loads(outcome.out)
        assert outcome.status == (2 if found["problems"] else 0)
        assert all(problem["remedy"] for problem in found["problems"])
        return {problem["check"]: problem["problem"] for problem in found["problems"]}, found

    return run


def edit_params(workspace, **changes):
    yaml = YAML()
    params = yaml.load(workspace / "params.yaml")
    params.update(changes)
    yaml.dump(params, workspace / "params.yaml")


@pytest.mark.long
def test_a_sound_workspace_passes_with_a_projection_and_trains_nothing(doctor, workspace, bench):
    problems, found = doctor()
    assert (problems, found["skipped"]) == ({}, {})
    assert {"data", "weights", "Java", "models", "disk", "shared memory"} <= set(found["passed"])
    assert found["seconds"] > 0 < found["bytes"]
    assert not (workspace / ".store/checkpoints").exists()
    assert "Time: about" in bench("doctor", "two").out


def test_independent_problems_are_all_named_at_once(doctor, workspace):
    edit_params(workspace, spice={"corenlp": "nowhere"})
    config = workspace / ".dvc/config"
    config.write_text(config.read_text().replace("hardlink,reflink", "reflink,hardlink"))
    (workspace / "ablations/two.yaml").write_text(
        "title: Two\nrows: [{model: cptr, set: {pretrain: weights/gone}}, {model: fpdt}]"
    )
    settings = ["data.path=gone.json", "imported.path=gone.hdf5"]
    problems, found = doctor(*settings, studies=["two", "misspelt"])

    causes = {"data": "gone.json", "features": "gone.hdf5", "weights": "weights/gone"}
    causes |= {"SPICE": "nowhere", "DVC": "a second time", "settings": "misspelt"}
    assert problems.keys() == causes.keys()
    assert all(cause in problems[check] for check, cause in causes.items())
    assert found["seconds"] is None
    assert not {"models", "disk", "shared memory"} & set(found["passed"])


def test_a_feature_file_that_lacks_a_test_image(doctor, workspace):
    write_captions(workspace / "c.json")
    write_hdf5(workspace / "all.hdf5", [11, 12, 13])
    (workspace / "ablations/one.yaml").write_text("title: One\nrows: [{model: fpdt}]")
    settings = ["data.path=c.json", "data.without_images=true", "imported.path=all.hdf5"]
    problems, _ = doctor(*settings, studies=["one"])
    assert list(problems) == ["features"]
    assert "for 1 images: 14" in problems["features"]


def test_a_full_disk_and_too_little_shared_memory(doctor, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    problems, _ = doctor("loader_workers=2")
    assert list(problems) == ["disk", "shared memory"]


def test_a_model_that_fails_only_in_scst_is_found_though_the_study_stops_at_xe(doctor, monkeypatch):
    def run_out(*arguments):
        raise MemoryError("no room for the beams")

    monkeypatch.setattr("bench.training.objectives.beam_search", run_out)
    problems, _ = doctor()
    assert problems == {"models": "fpdt on the CPU: MemoryError: no room for the beams"}


def test_a_java_that_does_not_start(doctor, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Xmx1k")
    problems, _ = doctor()
    assert "Java said" in problems["Java"]
