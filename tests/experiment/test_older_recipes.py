"""Runs from before a recipe had a setting, and runs that SCST made worse."""

import json

import pytest

from bench.store.records import document_path
from tests.helpers.tiny import AS_RELEASED


@pytest.mark.long
@pytest.mark.parametrize("model", AS_RELEASED)
def test_an_older_run_keeps_its_architecture_and_is_outdated(resources, bench, model):
    old = [f"--set={name}={json.dumps(value)}" for name, value in AS_RELEASED[model].items()]
    run = bench("train", model, "--set=stage=xe", *old, "--json").json["run"]
    photo = next(resources.store.root.glob("local/demo/*/*.png"))
    captions = bench("caption", run, photo, "--json").json
    assert bench("runs", "--json").json[0]["outdated"] is False

    # The release wrote the same record, without these settings.
    path = document_path(resources.store, "runs", run)
    record = json.loads(path.read_text())
    for name in AS_RELEASED[model]:
        del record["settings"]["model"][name]
    path.unlink()
    path.write_text(json.dumps(record))

    assert bench("runs", "--json").json[0]["outdated"] is True
    again = bench("caption", run, photo, "--json")
    assert again.json[0]["caption"] == captions[0]["caption"]
    assert "older revision" in again.json[0]["notes"][0]
    assert bench("train", model, "--set=stage=xe", "--json").json["run"] != run


@pytest.mark.long
def test_a_run_that_scst_left_below_its_start_says_so(workspace, bench):
    ruinous = ["--set=xe.epochs=8", "--set=scst.lr=1"]
    trained = bench("train", "fpdt", *ruinous)
    assert "SCST ended below its XE start" in trained.out
    assert "SCST ended below" in bench("runs", "--json").json[0]["warning"]

    assert bench("ablate", "--model=fpdt", "--grid=stage=xe,scst", *ruinous).status == 0
    (page,) = workspace.glob("reports/sweeps/*/index.html")
    assert page.read_text().count("SCST ended below") == 1
    run_pages = [path.read_text() for path in page.parent.glob("runs/*.html")]
    assert sorted("SCST ended below" in text for text in run_pages) == [False, True]

    # SCST that changes nothing ends where it began.
    assert "SCST ended below" not in bench("train", "fpdt", "--set=scst.lr=1e-12").err
