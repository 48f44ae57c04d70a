"""Kills, Ctrl-C, failing runs and a full disk."""

import errno
import json
import os
import random
import shutil
import signal
import time

import pytest
import torch

from bench.experiment.execute import execute
from bench.experiment.resources import Resources
from bench.launch.launchers import LocalLauncher
from bench.store.workspace import Workspace
from tests.helpers.processes import Process, command, doomed_command, stored_weights
from tests.helpers.steps import expanded
from tests.helpers.user_models import FRAGILE, FRAGILE_RECIPE

MOMENTS = {
    "extraction": "bench.features.store:FeatureStore.write",
    "xe": "bench.training.objectives:CrossEntropy.__call__",
    "write": "os.fsync",
    "scst": "bench.training.objectives:SelfCritical.__call__",
    "scoring": "bench.metrics.scorer:Scorer.score",
}


def options(*settings):
    return [f"--set={setting}" for setting in settings]


def pages(workspace):
    return {f.parent.name: f.read_bytes() for f in workspace.glob("reports/sweeps/*/index.html")}


def tables(workspace):
    """A page also shows how long its runs took."""
    return {file.name: file.read_bytes() for file in workspace.glob("reports/sweeps/*/*.csv")}


def statuses(bench, *arguments):
    return sorted(run["status"] for run in bench("runs", *arguments, "--json").json)


@pytest.mark.long
def test_a_sweep_that_is_killed_again_and_again_ends_as_an_undisturbed_one(
    workspace, bench, tmp_path, monkeypatch
):
    """BENCH_TEST_KILLS=20 makes it the long version."""
    rounds, rng = int(os.environ.get("BENCH_TEST_KILLS", "5")) // len(MOMENTS), random.Random(0)
    sweep = ["ablate", "--model=fpdt", "--grid=detector.resolution=40,48", f"--seeds={rounds}"]
    sweep += options("stage=scst", "data.demo_images=[200,6,6]", "xe.epochs=2")
    sweep += options("xe.batch_captions=100", "scst.batch_images=40", "scst.val_beam=1")
    other = shutil.copytree(workspace, tmp_path / "other")
    expected = bench(*sweep, "--json").json

    kills = ["extraction"] * rounds + ["xe", "write", "scst"] * rounds + ["scoring"] * rounds
    logs = ""
    for moment in kills:
        call = (
            rng.randint(2, 15) if moment == "xe" else rng.randint(1, 5 if moment == "scst" else 2)
        )
        call += 2 * (moment == "write")  # past the page and the attempt, into the checkpoints
        delay = 0 if moment == "write" else rng.uniform(0, 0.01)
        killed = Process(other, doomed_command, MOMENTS[moment], call, delay, *sweep)
        assert killed.wait() == -signal.SIGKILL, (moment, killed.log)
        logs += killed.log
    assert "resuming" in logs

    monkeypatch.chdir(other)
    found = bench(*sweep, "--json").json
    assert [(r["run"], r["scores"]) for r in found] == [(r["run"], r["scores"]) for r in expected]
    assert stored_weights(other) == stored_weights(workspace)
    assert len(stored_weights(other)) == 4 * rounds
    assert tables(other) == tables(workspace) != {}
    assert not [*other.glob(".store/local/resume/*"), *other.glob(".store/[cfps]*/*/*.partial")]


def train_a_study():
    with Resources(Workspace.open()) as resources:
        wanted = expanded(resources, "fpdt_threshold").wanted
        assert not execute(wanted, resources, LocalLauncher(resources, None))


@pytest.mark.long
def test_two_commands_that_ask_for_one_run_train_it_once(workspace):
    both = [Process(workspace, train_a_study) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert "".join(process.log for process in both).count("xe epoch 4:") == 5


@pytest.mark.long
def test_ctrl_c_saves_leaves_no_process_and_says_how_to_go_on(workspace, bench):
    sweep = [
        "ablate",
        "--grid=t=0.3,0.5",
        "--jobs=2",
        *options("xe.epochs=9999", "xe.patience=null"),
    ]
    started = Process(workspace, command, *sweep)
    while len(list(workspace.glob(".store/local/resume/*.pt"))) < 2:
        assert started.process.is_alive(), started.log
        time.sleep(0.05)
    assert statuses(bench) == ["running"] * 2
    assert bench("runs", "--remove", bench("runs", "--json").json[0]["run"]).status == 2
    os.killpg(started.process.pid, signal.SIGINT)  # as a terminal does
    assert started.wait(30) == 130
    assert "Run the same command again" in started.log
    assert "Traceback" not in started.log
    with pytest.raises(ProcessLookupError):
        os.killpg(started.process.pid, 0)
    assert statuses(bench) == ["unfinished"] * 2


@pytest.mark.long
def test_a_stop_in_the_middle_of_an_epoch_loses_no_step(workspace, bench, tmp_path, monkeypatch):
    from bench.training.objectives import CrossEntropy

    other = shutil.copytree(workspace, tmp_path / "other")
    assert bench("train", "fpdt").status == 0
    monkeypatch.chdir(other)
    original, steps = CrossEntropy.__call__, []

    def counted(*arguments):
        steps.append(1)
        if len(steps) == 11:
            signal.raise_signal(signal.SIGTERM)
        return original(*arguments)

    monkeypatch.setattr(CrossEntropy, "__call__", counted)
    assert bench("train", "fpdt").status == 143
    assert "resuming after 1 epochs, 3 steps" in bench("train", "fpdt").err
    assert len(steps) == 4 * 8
    assert stored_weights(other) == stored_weights(workspace)


@pytest.mark.long
def test_workers_outlast_a_bug_and_a_kill_and_share_what_runs_have_in_common(
    workspace, bench, tmp_path, monkeypatch
):
    (workspace / "models/fragile.py").write_text(FRAGILE)
    (workspace / "models/fragile.yaml").write_text(FRAGILE_RECIPE)
    other = shutil.copytree(workspace, tmp_path / "other")
    sweep = ["ablate", "--model=fragile", "--grid=scst.lr=0.001,0.002", "--set=stage=scst"]
    outcome = bench(*sweep, "--grid=fault=killed,bug,none", "--jobs=2")
    assert outcome.status == 1
    assert outcome.out.count("failed") >= 4
    assert (outcome.err.count("xe epoch 1:"), outcome.err.count("scst epoch 1:")) == (1, 2)
    assert "Waiting" not in outcome.err
    assert outcome.err.count("failed: ") == 2  # a run that shares a failed phase is not tried
    causes = sorted(run["cause"] or "" for run in bench("runs", "--json").json)
    assert [cause[:29] for cause in causes[::2]] == [
        "",
        "AssertionError: a bug of mine",
        "Its process was killed, which",
    ]
    monkeypatch.chdir(other)
    assert bench(*sweep).status == 0
    assert stored_weights(other) == stored_weights(workspace)


def test_a_diverged_run_fails_alone_and_is_listed_with_its_cause(workspace, bench):
    outcome = bench("ablate", "--grid=xe.lr=1e30,0.01", "--model=fpdt", "--json")
    assert (outcome.status, "diverged" in outcome.err) == (1, True)
    failed, fine = json.loads(outcome.out)
    assert (failed["scores"], fine["scores"]["CIDEr"] > 0) == ({}, True)
    (page,) = pages(workspace).values()
    assert page.count(b">failed</td>") >= 1
    listed = bench("runs").out
    assert f"{failed['run']}: fpdt {failed['run'][:8]} xe diverged" in listed


@pytest.mark.long
def test_a_full_disk_keeps_the_last_checkpoint_and_the_same_command_goes_on(
    workspace, bench, monkeypatch
):
    original, calls = torch.save, iter(range(1, 99))

    def save(state, file):
        if next(calls) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        original(state, file)

    monkeypatch.setattr(torch, "save", save)
    outcome = bench("ablate", "--grid=t=0.3,0.5")
    assert (outcome.status, "No space left" in outcome.err) == (1, True)
    assert statuses(bench) == ["failed", "finished"]
    assert "resuming after 2 epochs" in bench("ablate", "--grid=t=0.3,0.5").err
    assert statuses(bench) == ["finished"] * 2


@pytest.mark.long
def test_features_that_cannot_be_made_fail_only_their_runs(workspace, bench):
    (workspace / "r.json").write_text("{}")
    outcome = bench("ablate", "--model=gcn_lstm", "--grid=graphs.images=r.json,null", "--seeds=2")
    assert (outcome.status, outcome.err.count("failed: ")) == (2, 1)
    assert statuses(bench) == ["failed"] * 2 + ["finished"] * 2


@pytest.mark.long
def test_only_runs_that_nothing_uses_are_removed(workspace, bench):
    (swept,) = bench("ablate", "--grid=t=0.6", "--json").json
    loose = bench("train", "fpdt", "--json").json["run"]  # it goes on from the swept run's XE
    assert bench("train", "fpdt", "--set=xe.lr=1e30").status == 1
    assert statuses(bench, "--unused") == ["failed", "finished"]
    assert "Say which" in bench("runs", "--remove").err
    refused = bench("runs", "--remove", loose, swept["run"][:8])
    assert (refused.status, "is used by" in refused.err) == (2, True)
    assert len(stored_weights(workspace)) == 2

    assert statuses(bench, "--unused", "--remove") == ["failed"]
    assert statuses(bench, "--remove", loose) == ["finished"]
    assert [run["run"] for run in bench("runs", "--json").json] == [swept["run"]]
    assert len(stored_weights(workspace)) == len(list(workspace.glob(".store/predictions/*"))) == 1
    assert bench("evaluate", swept["run"]).status == 0


def test_a_run_that_another_workspace_of_the_store_uses_is_kept(
    workspace, bench, tmp_path, monkeypatch
):
    other = shutil.copytree(workspace, tmp_path / "other", ignore=shutil.ignore_patterns(".store"))
    (other / ".store").symlink_to(workspace / ".store")
    bench("ablate", "--grid=t=0.6")
    monkeypatch.chdir(other)
    assert (statuses(bench), statuses(bench, "--unused")) == (["finished"], [])
    shutil.rmtree(workspace / "reports")
    assert statuses(bench, "--unused") == ["finished"]
