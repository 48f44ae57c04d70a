"""How a run shares the machine: its cores, its GPU's memory and its signals."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch

from bench.launch import launchers
from bench.launch.job import Job
from bench.launch.loading import loader_workers
from tests.helpers.processes import Process, command, stored_weights

RANKS = {"LOCAL_WORLD_SIZE": "4"}
SLURM = {"SLURM_CPUS_PER_TASK": "6"}


@pytest.mark.parametrize(
    ("environment", "usable_cores", "workers"),
    [
        ({}, 6, 5),
        ({}, 64, 8),
        (RANKS, 16, 3),
        (RANKS | SLURM, 6, 5),  # Slurm binds each task to its cores
        (RANKS | SLURM, 64, 5),  # or it does not
        (RANKS | {"SLURM_CPUS_PER_TASK": "16", "TORCHELASTIC_RUN_ID": "x"}, 16, 3),
    ],
)
def test_a_ranks_cores_are_counted_once(environment, usable_cores, workers, monkeypatch):
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(usable_cores))
    assert loader_workers(torch.device("cuda")) == workers


def test_the_gpus_cache_is_emptied_after_each_job_and_before_workers_start(monkeypatch):
    events = []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: events.append("released"))
    monkeypatch.setattr(
        launchers.LocalLauncher, "_in_workers", lambda *_: events.append("sent") or []
    )
    launcher = launchers.LocalLauncher(None, 2)
    jobs = [Job("a", "a", [lambda resources: events.append("performed")])] * 2
    list(launcher.launch(jobs, "features"))
    list(launcher.launch(jobs, "runs"))
    assert events == ["performed", "released"] * 2 + ["released", "sent"]


def test_the_hosts_memory_that_a_job_has_freed_is_given_back():
    code = """
import psutil
from bench.launch.allocator import keep_freed_memory
from bench.launch.device import release_memory

keep_freed_memory()
block = b"x" * 300_000_000
del block
kept = psutil.Process().memory_info().rss
release_memory()
print(kept - psutil.Process().memory_info().rss)
"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) > 250_000_000


@pytest.mark.long
def test_sigterm_to_the_trainer_and_its_workers_together_saves_the_state(workspace, bench):
    arguments = ["train", "fpdt", "--set=stage=xe", "--set=xe.epochs=40", "--set=xe.patience=null"]
    process = Process(workspace, command, *arguments, "--set=loader_workers=2")
    trainer = psutil.Process(process.process.pid)
    while "epoch 2" not in process.log or not trainer.children():
        assert process.process.is_alive(), process.log
        time.sleep(0.005)
    trainer.suspend()
    for each in [*trainer.children(), trainer]:
        each.send_signal(signal.SIGTERM)
    trainer.resume()
    assert process.wait() == 128 + signal.SIGTERM
    assert "Traceback" not in process.log

    assert "resuming after" in bench(*arguments).err
    resumed = stored_weights(workspace)
    (run,) = bench("runs", "--json").json
    assert bench("runs", "--remove", run["run"]).status == 0
    assert "resuming" not in bench(*arguments).err
    assert stored_weights(workspace) == resumed != {}
