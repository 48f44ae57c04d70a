"""The `paper` profile without the baselines' features, and its study of the end token."""

import re

import pytest

from bench.experiment.expand.rows import first_runs, resolve_rows
from bench.experiment.resources import Resources
from bench.experiment.study import load_study
from bench.store.workspace import Workspace
from bench.workspace.scaffold import create_workspace


def runs_of_studies(root):
    resources = Resources(Workspace.open("paper", root))
    found = {}
    for name in resources.workspace.studies:
        study = load_study(resources.workspace.ablations, name)
        found[name] = first_runs(resolve_rows(study, {}, {}, resources))
    return found


def test_the_paper_profile_has_fpdt_both_ways_and_m2_as_its_authors(tmp_path):
    create_workspace(tmp_path, "paper")
    runs = runs_of_studies(tmp_path)
    assert [run.value("scst.reward_end") for run in runs["fpdt_end_token"]] == [True, False]
    assert [run.model for run in runs["fpdt_table2"] if not run.value("scst.reward_end")] == ["m2"]


@pytest.mark.long
def test_the_change_that_a_missing_file_names_runs_cptr_alone(workspace, bench, stages):
    refused = bench("train", "fpdt", "--set=imported.path=absent.hdf5")
    assert "`only: [cptr]` in params.yaml" in refused.err
    params = workspace / "params.yaml"
    params.write_text(re.sub(r"(?m)^only:.*", "only: [cptr]", params.read_text()))
    assert {run.model for runs in runs_of_studies(workspace).values() for run in runs} == {"cptr"}
    assert bench("ablate", "--grid=t=0.2,0.4", "--dry-run", "--json").json[0]["seconds"] > 0

    params.write_text(
        re.sub(r"(?m)^  - (cptr_table|fpdt_t[ah]\w+[13d]$).*\n", "", params.read_text())
    )
    stages()
    assert "not run" in (workspace / "reports/tiny/fpdt_table2.html").read_text()
