"""The Flickr8k study's runs are those that `dvc repro` makes today, and all are made alike."""

import re
from pathlib import Path

import pytest

from bench.config.schema import replaced
from bench.config.settings import Role, role_of
from bench.experiment.expand.departures import used_settings
from bench.experiment.expand.ignored import why_ignored
from bench.experiment.expand.rows import resolve_rows
from bench.experiment.expand.seeds import with_ensembles_seeds, with_own_seeds
from bench.experiment.resources import Resources
from bench.experiment.study import load_study
from bench.experiment.values import of_runs
from bench.pipeline.outputs import planned
from bench.store.chain import code_key
from bench.store.listing import outdated_runs
from bench.store.records import (
    Predictions,
    RunRecord,
    load_checkpoint,
    phases_of,
    run_paths,
)
from bench.store.store import Store
from bench.store.workspace import Workspace
from bench.workspace.models import Models
from bench.workspace.scaffold import create_workspace
from tests.helpers.snapshot import DATA, FOLDER, STUDIES

CHECKOUT = Path(__file__).parents[2]
STORE = Store(DATA)
RUNS = {run: RunRecord.load(path) for run, path in run_paths(STORE).items()}


def test_it_has_every_study_and_model():
    assert list(STUDIES) == Workspace.open("flickr8k", CHECKOUT).studies
    rows = [row for study in STUDIES.values() for row in study.rows if row.runs]
    assert {row.model for row in rows} == set(Models().entries) - {"clipcap"}  # in neither paper


def test_it_has_every_run_and_every_studys_figures():
    for name, result in STUDIES.items():
        assert bool(result.figures) == load_study(CHECKOUT / "ablations", name).figures, name
        for row in result.rows:
            assert RUNS.keys() >= set(row.runs), f"{name}: {row.name}"
            assert bool(row.measured) == bool(row.runs), f"{name}: {row.name}"


def deciding_settings(settings, today):
    """All that a run reads. Equivalent settings, such as t = 1 and no fusion, come out equal."""
    model_class = type(today.model_settings)
    model = model_class.model_validate(model_class.originals() | settings.model).canonical()
    used = used_settings(replaced(settings, model=model.model_dump(mode="json")), model)
    return {
        name: value
        for name, value in used.items()
        if role_of(name) is not Role.COMPUTATION and not why_ignored(today, name)
    }


@pytest.mark.long
def test_its_runs_are_those_of_todays_profile(tmp_path):
    create_workspace(tmp_path)
    resources = Resources(Workspace.open("flickr8k", tmp_path))
    for name, result in STUDIES.items():
        study = load_study(resources.workspace.ablations, name)
        rows = with_ensembles_seeds(resolve_rows(study, {}, {}, resources), study, resources)
        for row, today in zip(result.rows, with_own_seeds(rows, "flickr8k", {}), strict=True):
            assert row.seeds == today.result.seeds or not row.runs, f"{name}: {row.name}"
            if not row.runs:
                continue
            run = RUNS[row.runs[0]]
            entry = resources.models.entry(row.model)
            todays = deciding_settings(today.first_run.settings, today.first_run)
            where = f"{name}: {row.name}"
            recorded = deciding_settings(run.settings, today.first_run)
            assert recorded == todays, where
            assert not outdated_runs(resources.workspace, [run]), where
            assert {"vocabulary.prior", "decode.beam"} <= todays.keys()
            assert not run.is_outdated(code_key(entry), entry.setting_names), where


def test_every_phase_names_a_clean_commit_and_has_one_precision():
    phases = [phase for run in RUNS.values() for phase in phases_of(STORE, run)]
    assert phases
    for made in [each.environment for each in (*phases, *RUNS.values())]:
        assert re.fullmatch("[0-9a-f]{40}", made["captionbench_commit"])
        assert made["captionbench_dirty"] is False

    precisions = {Predictions.load(path).precision for path in STORE.root.glob("predictions/*/*")}
    for phase in phases:
        precisions.add(phase.environment["precision"])
        precisions.update(phase.environment["feature_precision"].values())
    assert precisions == {"bf16"}


def test_all_runs_have_one_beam_width_and_reached_their_lowest_rate():
    assert {run.settings.decode.beam for run in RUNS.values()} == {3}
    for run in RUNS.values():
        last_drop = max(epoch for epoch, _ in run.settings.phases["xe"].decay)
        assert len(load_checkpoint(STORE, run.checkpoints["xe"]).history) >= last_drop, run.id


def test_every_row_that_is_trained_has_three_seeds_or_more():
    assert min(row.seeds for study in STUDIES.values() for row in study.rows if row.runs) >= 3


@pytest.mark.long
def test_after_an_import_none_of_its_runs_is_trained_again(tmp_path, monkeypatch, bench, real_data):
    folder = tmp_path / "fresh"
    create_workspace(folder, "flickr8k")
    (folder / "data/flickr8k").symlink_to(real_data / "flickr8k")
    monkeypatch.chdir(folder)
    assert bench("import", FOLDER).status == 0
    assert bench("stage", "plan").status == 0

    workspace = Workspace.open()
    wanted = of_runs(each for name in STUDIES for each in planned(name, workspace).wanted)
    assert RUNS.keys() == {run.id for each in wanted for run in each.runs}
    assert {each.key for each in wanted} == {path.name for path in STORE.root.glob("predictions/*")}
    assert all(each.is_stored_in(workspace.store) for each in wanted)
