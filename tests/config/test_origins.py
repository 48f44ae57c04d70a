"""`bench settings`, profiles that extend others, and the manual's table of settings."""

import re
import shlex

import pytest
from bs4 import BeautifulSoup

import bench as api
from bench.config.overrides import short_name
from bench.store.workspace import Workspace
from tests import settings_table
from tests.helpers.params import edited_params
from tests.helpers.steps import expanded

pytestmark = pytest.mark.usefixtures("workspace")

VARIANT = "extends: cptr\ndecoder_dim: 64\nxe.epochs: 7\n"


def origins(bench, *arguments):
    found = bench("settings", *arguments, "--json").json
    assert {tuple(each) for each in found.values()} == {("value", "origin")}
    return {name: (each["value"], each["origin"]) for name, each in found.items()}


def test_each_value_has_the_place_that_gave_it(bench):
    found = origins(bench, "cptr", "--profile=flickr8k", "--study=base", "--set=seed=4")
    profile = "params.yaml: profiles.flickr8k"
    assert found["xe.epsilon"] == (1e-8, "default")
    assert found["decoder_layers"] == (4, "models/cptr.yaml")
    assert found["data.path"] == ("data/flickr8k", f"{profile}.data")
    assert found["xe.clip_norm"] == (1.0, f"{profile}.set")
    assert found["xe.epochs"] == (12, f"{profile}.in_studies.set")
    assert found["xe.lr"] == (7.5e-4, f"{profile}.in_studies.models.cptr")
    assert found["stage"] == ("xe", "ablations/base.yaml: set")
    assert found["vit.resolution"] == (112, f"{profile}.stand_ins")
    assert found["seed"] == (4, "--set")
    assert not [name for name in found if name.startswith(("scst.", "detector."))]

    text = bench("settings", "cptr", "--profile=flickr8k", "--study=base").out
    (line,) = (each for each in text.splitlines() if each.startswith("xe.lr "))
    assert f"0.0015 ({profile}.in_studies.set), 0.0006 ({profile}.set), " in line


@pytest.mark.parametrize(
    ("model", "study", "row"),
    [
        ("cptr", "cptr_table3", "large"),
        ("fpdt", "scst", "FPDT, SCST"),
        ("m2", "fpdt_table2", "M2 Transformer"),
    ],
)
def test_they_are_the_values_of_the_run_itself(bench, resources, model, study, row):
    experiment = expanded(resources, study)
    (seeds,) = (
        own
        for line, own in zip(experiment.outline.rows, experiment.seeds, strict=True)
        if row in (line.id, line.name)
    )
    run = {short_name(name): value for name, value in seeds[0].runs[0].settings.flat().items()}
    found = origins(bench, model, "--study", study, "--row", row)
    assert {name: value for name, (value, _) in found.items()}.items() <= run.items()
    assert len(found) > 50


def test_a_study_that_overrides_the_profile_says_so(bench):
    with edited_params() as params:
        params["profiles"]["tiny"]["stand_ins"] = {}
    said = "vit.resolution is 224 (ablations/base.yaml: models.cptr), and not 48 (params.yaml"
    assert said in bench("settings", "cptr", "--study=base").err
    assert said not in bench("settings", "cptr", "--study=base", "--set=resolution=48").err


def test_a_variants_values_beat_what_the_profile_gives_its_parent(bench, workspace):
    (workspace / "models/wide.yaml").write_text(VARIANT)
    found = origins(bench, "wide")
    assert found["decoder_dim"] == (64, "models/wide.yaml")
    assert found["head_dim"] == (8, "params.yaml: profiles.tiny.models.cptr")


def test_a_profile_overrides_all_of_the_one_that_it_extends(bench):
    with edited_params() as params:
        params["profiles"]["tiny"]["data"]["caption_column"] = "text"
        params["profiles"]["same"] = {"extends": "flickr8k"}
        params["profiles"]["mine"] = {
            "extends": "same",
            "set": {"xe.lr": 0.5},
            "in_studies": {"seeds": 5},
        }
        params["profiles"]["other"] = {"extends": "tiny", "data": {"path": "elsewhere"}}
    for model in ("cptr", "lstm"):
        asked = (model, "--study=base")
        theirs = origins(bench, *asked, "--profile=flickr8k")
        assert origins(bench, *asked, "--profile=same") == theirs
        assert origins(bench, *asked, "--profile=mine") == theirs | {
            "xe.lr": (0.5, "params.yaml: profiles.mine.set")
        }
    mine = Workspace.open("mine").profile
    assert (mine.jobs, mine.scale.seeds, mine.scale.ensembles) == (2, 5, ["fpdt", "xtransformer"])
    assert (mine.more_studies[0], mine.without_studies[0]) == ("end_to_end", "headline")
    data = Workspace.open("other").profile.data
    assert (data.path, data.caption_column, data.demo_images) == ("elsewhere", None, (16, 6, 6))


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ({"extends": "mine"}, "extends itself"),
        ({"extends": "tiy"}, "Did you mean 'tiny'"),
        ({"set": {}}, "mine, data: path"),
    ],
)
def test_a_faulty_profile_is_named(bench, profile, cause):
    with edited_params() as params:
        params["profiles"]["mine"] = profile
    refused = bench("settings", "cptr")
    assert (refused.status, cause in refused.err) == (2, True), refused.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--row=a"], "goes with --study"),
        (["--study=fpdt_table2"], "no row of the model"),
        (["--study=cptr_table3", "--row=larg"], "Did you mean 'large'"),
    ],
)
def test_a_row_that_does_not_exist_is_named(bench, arguments, cause):
    refused = bench("settings", "cptr", *arguments)
    assert (refused.status, cause in refused.err) == (2, True), refused.err


def test_a_dry_run_names_the_run_and_stores_nothing(bench, workspace):
    planned = bench("train", "fpdt", "--dry-run", "--json").json
    assert (planned["cached"], planned["bytes"] > 0) == (False, True)
    assert bench("runs", "--json").json == []
    assert not (workspace / ".store/checkpoints").exists()
    assert api.train("fpdt").run == planned["run"]
    again = api.train("fpdt", dry_run=True).json
    assert (again["cached"], again["seconds"]) == (True, 0)


def test_the_manuals_table_is_that_of_the_schemas():
    assert settings_table.renewed() == settings_table.PAGE.read_text(), (
        "python -m tests.settings_table"
    )


@pytest.mark.long
def test_a_finished_run_keeps_its_origins_and_its_page_leads_to_todays(bench, workspace, stages):
    (workspace / "ablations/mine.yaml").write_text(
        "extends: base\ntitle: T\nmodel: fpdt\ngrid: {t: [0.2]}"
    )
    with edited_params() as params:
        params["studies"] = ["mine"]
    stages()
    (file,) = workspace.glob("reports/tiny/runs/*.html")
    page = BeautifulSoup(file.read_text(), "html.parser")
    assert re.search(
        r"xe.lr = 0.02 \(recipe: \S+\), from params.yaml: profiles.tiny.set", page.text
    )
    command = page.select("pre.command")[-1].text
    found = origins(bench, *shlex.split(command)[2:])
    assert found["fusion_threshold"] == (0.2, "ablations/mine.yaml: grid")
