"""Runs from before a recipe had a setting, and runs that SCST made worse."""

import json

import pytest

from bench.store.listing import outdated_runs
from bench.store.records import RunRecord, document_path
from bench.store.workspace import Workspace
from tests.helpers.earlier_study import CHECKOUT, STUDIES, load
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


@pytest.mark.parametrize(
    ("study", "row", "is_outdated"),
    [("headline", 0, True), ("headline", 1, False), ("fpdt_table2", 9, True)],
)
def test_a_run_whose_recipe_or_profile_has_changed_is_marked(study, row, is_outdated):
    """CPTR drew one sample in SCST, and the tables' patience counted from the first epoch."""
    run = load(RunRecord, "runs", STUDIES[study].rows[row].runs[0])
    workspace = Workspace.open("flickr8k", CHECKOUT)
    assert bool(outdated_runs(workspace, [run])) == is_outdated
