import json
import shutil
import signal

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from bench.store.listing import read_records, stored_scores
from bench.store.records import document_path
from bench.store.store import Store
from bench.tuning.space import expand_search, search_study
from tests.helpers.processes import Process, command, doomed_command
from tests.helpers.user_models import FRAGILE, FRAGILE_RECIPE

STUDY = """
extends: base
title: Mine
model: fpdt
search:
  startup_trials: 2
  space:
    xe.lr: {low: 0.01, high: 2, log: true, relative: true}
    t: {low: 0, high: 1}
    decoder_dim: [512, 768]
"""


@pytest.fixture
def study(workspace):
    (workspace / "ablations/mine.yaml").write_text(STUDY)
    return ["search", "mine", "--seeds=2", "--json"]


def journal(path):
    """As optuna-dashboard opens it."""
    return optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend(path)))


def curves(found):
    return [trial.intermediate_values for trial in journal(found["journal"]).trials]


@pytest.mark.long
def test_three_trials_and_three_more_or_a_killed_search_equal_six(
    workspace, study, bench, tmp_path, monkeypatch
):
    halves, killed = (shutil.copytree(workspace, tmp_path / name) for name in "ab")
    whole = bench(*study, "--trials=6").json
    assert {trial["status"] for trial in whole["trials"]} == {"complete", "pruned"}
    assert {trial["settings"]["decoder_dim"] for trial in whole["trials"]} == {8, 16}
    assert all(2e-4 <= trial["settings"]["xe.lr"] <= 4e-2 for trial in whole["trials"])

    def assert_same(found):
        assert found | {"journal": ""} == whole | {"journal": ""}
        assert curves(found) == curves(whole)

    monkeypatch.chdir(halves)
    assert len(bench(*study, "--trials=3").json["trials"]) == 3
    assert_same(bench(*study, "--trials=6").json)

    step, verdict = "bench.training.objectives:CrossEntropy.__call__", "optuna:Trial.should_prune"
    for target, call in [(step, 45), (verdict, 4), ("optuna:Study.tell", 1)]:
        process = Process(killed, doomed_command, target, call, 0, *study, "--trials=6")
        assert process.wait() == -signal.SIGKILL, process.log
    (path,) = killed.glob(".store/searches/*/journal.log")
    assert journal(str(path)).trials[-1].state == optuna.trial.TrialState.RUNNING
    with path.open("a") as file:
        file.write('{"op_code":4,"worker_i')
    monkeypatch.chdir(killed)
    assert_same(bench(*study, "--trials=6").json)

    # With every run in the store, the same trials are pruned at the same epochs.
    for trial in whole["trials"]:
        settings = [f"--set={name}={value}" for name, value in trial["settings"].items()]
        assert bench("train", "fpdt", "--set=stage=xe", *settings).status == 0
    path.unlink()
    assert_same(bench(*study, "--trials=6").json)


def test_after_the_start_up_the_scores_steer_the_search(workspace, study, resources):
    from bench.tuning.journal import propose

    search = expand_search(search_study("mine", None, {}, resources), {}, {}, resources)

    def third(*values, count=2):
        trials = []
        for value in values[:count]:
            params, space = propose(search, trials), search.distributions
            trials.append(
                optuna.trial.create_trial(params=params, distributions=space, value=value)
            )
        return propose(search, trials)

    assert third(1, count=1) == third(9, count=1)
    assert third(1, 9) != third(9, 1)


@pytest.mark.long
def test_two_workers_repeat_no_trial_even_in_a_space_that_they_use_up(workspace, bench):
    space = ["--param=t=0.2,0.4,0.4", "--param=decoder_layers=1:3", "--set=xe.epochs=2"]
    outcome = bench("search", *space, "--trials=8", "--seeds=2", "--jobs=2", "--json")
    tried = sorted(tuple(trial["settings"].values()) for trial in outcome.json["trials"])
    assert tried == [(layers, t) for layers in (1, 2, 3) for t in (0.2, 0.4)]
    assert "only 6 points" in outcome.err
    assert outcome.err.count("xe epoch 2:") == 6 + 4


@pytest.mark.long
def test_the_winner_is_tested_on_fresh_seeds_and_becomes_a_recipe(workspace, study, bench):
    found = bench(*study, "--trials=2").json
    best = max(found["trials"], key=lambda trial: trial["CIDEr"])
    assert found["best"] == best["number"]
    store = Store(workspace / ".store")
    runs = [run for run in read_records(store)[0] if run.status == "finished"]
    assert not any(
        document_path(store, "predictions", r.predictions["test"]).exists() for r in runs
    )

    fresh = {}
    for run in (run for run in runs if run.settings.seed):
        score = stored_scores(store, run)["val"]["CIDEr"]
        fresh.setdefault(run.settings.phases["xe"].lr, {})[run.settings.seed] = score
    winner, default = fresh.pop(best["settings"]["xe.lr"]), fresh.pop(2e-2)
    assert (set(winner), set(default), fresh) == ({1, 2}, {1, 2}, {})
    gain = (sum(winner.values()) - sum(default.values())) / 2
    assert found["gain"]["difference"] == pytest.approx(gain)

    trained = bench("train", found["recipe"], "--json")
    assert (trained.json["run"], "epoch" in trained.err) == (best["run"], False)
    assert trained.json["scores"]["val"]["CIDEr"] == pytest.approx(best["CIDEr"])


@pytest.mark.long
def test_a_trial_that_diverges_is_named_and_the_search_goes_on(workspace, bench):
    outcome = bench("search", "--model=fpdt", "--param=xe.lr=1e30,0.01", "--trials=2", "--seeds=2")
    assert (outcome.status, "diverged" in outcome.err) == (1, True)
    assert all(word in outcome.out for word in ("failed", "complete"))
    (recipe,) = workspace.glob("reports/sweeps/*/best.yaml")
    assert "0.01" in recipe.read_text()


@pytest.mark.long
@pytest.mark.parametrize("jobs", [1, 2])
def test_a_trial_that_always_kills_its_worker_fails_and_the_search_goes_on(workspace, bench, jobs):
    (workspace / "models/fragile.py").write_text(FRAGILE)
    (workspace / "models/fragile.yaml").write_text(FRAGILE_RECIPE)
    search = ["search", "--model=fragile", "--param=fault=killed,none,fine", "--trials=3"]
    search += ["--seeds=2", f"--jobs={jobs}", "--json"]
    if jobs == 1:  # the trial runs in the command's own process, until it has killed that once
        assert Process(workspace, command, *search).wait() == -signal.SIGKILL
    outcome = bench(*search)
    assert (outcome.status, "ended its worker again" in outcome.err) == (1, True)
    found = {t["settings"]["fault"]: t["status"] for t in json.loads(outcome.out)["trials"]}
    assert found == {"killed": "failed", "none": "complete", "fine": "complete"}


@pytest.mark.parametrize("profile", ["demo", "paper"])
def test_the_ready_spaces_cover_the_five_axes_the_rate_and_dropout(workspace, profile):
    from bench.experiment.resources import Resources
    from bench.store.workspace import Workspace
    from bench.tuning.space import search_space

    resources = Resources(Workspace.open(profile))
    cptr, fpdt = (
        search_space(search_study(None, model, {}, resources), {}, {}, resources)
        for model in (None, "fpdt")
    )
    shared = {"decoder_layers", "decoder_dim", "xe.lr", "dropout"}
    assert set(cptr.distributions) == shared | {"vit.pretrain", "vit.resolution"}
    assert set(fpdt.distributions) == shared | {"fusion_threshold"}
    choices = cptr.distributions["vit.resolution"].choices
    assert choices == ((224, 384) if profile == "paper" else (48, 64))
    assert cptr.default.varied({}, resources).value("resolution") == choices[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--param=decoder_layer=1,2"], "Did you mean 'decoder_layers'"),
        (["--param=decoder_layers=0:3"], "greater than or equal to 1"),
        (["--param=decoder_layers=1.5:3"], "valid integer"),
        (["--param=xe.lr=1e-2:1e-3"], "must rise"),
        (["--param=dropout=0:0.3:log"], "above 0"),
        (["--param=dropout=0:0.3:lin"], "LOW:HIGH:log"),
        (["--param=dropout=a:b"], "The range of dropout"),
        (["--param=pretrain=0:1"], "not a number"),
        (["--param=seed=1,2"], "cannot be searched"),
        (["--param=scst.lr=1e-5,1e-4"], "Add --set stage=scst"),
        (["--param=t=0:1", "--set=t=1"], "both --param and --set"),
        (["--param=imported.grid=A,B"], "cptr reads no grid"),
        (["base"], "nothing to search"),
        (["cptr_table3"], "bench ablate"),
        (["on_test"], "must never see"),
        (["--model=m2"], "no ablations/m2_search.yaml"),
        (["--model=fpdt", "--trials=1001"], "at most 1,000"),
    ],
)
def test_a_wrong_search_is_refused_before_any_work(workspace, bench, arguments, message):
    (workspace / "ablations/on_test.yaml").write_text("extends: fpdt_search\nsplit: test")
    outcome = bench("search", "--trials=2", *arguments)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not (workspace / ".store/searches").exists()
