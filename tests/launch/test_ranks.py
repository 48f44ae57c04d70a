"""One run in several parts: accumulated in one process, or on gloo ranks over loopback."""

import json
import shutil
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load

from bench.store.records import Checkpoint, document_path
from tests.helpers.processes import Process, stored_weights
from tests.helpers.steps import captions_of, named

CASES = {
    # 16 images in batches of 5 leave a last batch of one, so that a rank has nothing to do.
    "fpdt": {"xe.batch_captions": 25, "scst.batch_images": 5},
    # Sampling, unused weights, and a loss that is divided by the words of all ranks.
    "sgae": {
        "xe.batch_captions": 25,
        "scst.batch_images": 5,
        "scst.mean_over": "words",
        "scst.reward.BLEU-2": 2,
    },
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def train(model, micro_batch=None):
    """Returns each epoch's figures, the weights, and captions for 7 images in 3 batches."""
    from bench.experiment.resources import Resources
    from bench.launch import ranks
    from bench.store.workspace import Workspace

    typed = CASES[model] | {"dropout": 0.0, "xe.epochs": 2, "xe.lr": 2e-3, "decode.beam": 2}
    typed |= {"data.demo_images": [16, 7, 3], "decode.batch_images": 3, "micro_batch": micro_batch}
    with ranks.joined(), Resources(Workspace.open()) as resources:
        run = named(resources, model, typed)
        predictions = captions_of(run, "val", resources)
    paths = [document_path(resources.store, "checkpoints", key) for key in run.checkpoints.values()]
    checkpoints = [Checkpoint.load(path) for path in paths]
    return checkpoints, predictions


def assert_same_run(found, expected):
    for ours, theirs in zip(found[0], expected[0], strict=True):
        assert ours.history == [pytest.approx(epoch, rel=1e-4) for epoch in theirs.history]
    assert list(found[1].captions.items()) == list(expected[1].captions.items())
    assert len(found[1].captions) == 7
    assert found[1].diagnostics == expected[1].diagnostics


@pytest.mark.long
@pytest.mark.parametrize("model", CASES)
def test_parts_of_a_batch_give_the_loss_of_the_whole(workspace, tmp_path, monkeypatch, model):
    accumulated, shared = (shutil.copytree(workspace, tmp_path / name) for name in "ab")
    environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    environment["GLOO_SOCKET_IFNAME"] = "lo"
    both = [
        Process(shared, train, model, 2, environment=environment | {"RANK": rank}) for rank in "01"
    ]
    expected = train(model)
    monkeypatch.chdir(accumulated)
    assert_same_run(train(model, micro_batch=2), expected)

    assert [process.wait() for process in both] == [0, 0], both[0].log + both[1].log
    assert "epoch" not in both[1].log
    monkeypatch.chdir(shared)
    found = train(model)
    assert {checkpoint.environment["ranks"] for checkpoint in found[0]} == {2}
    assert_same_run(found, expected)
    whole = stored_weights(workspace)
    for key, weights in stored_weights(shared).items():
        ours, theirs = (
            load(each)["predict.weight" if model == "sgae" else "decoder.predict.weight"]
            for each in (weights, whole[key])
        )
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.long
def test_torchrun_trains_and_prints_one_result(workspace, bench, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    arguments = ["train", "fpdt", "--set=decode.batch_images=2", "--json"]
    done = subprocess.run([*torchrun, "-m", "bench", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("scst epoch 1:") == 1
    again = bench(*arguments)
    assert (again.json, again.err) == (json.loads(done.stdout), "")


def test_a_sweep_refuses_torchrun(workspace, bench, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    outcome = bench("ablate", "--grid=t=1")
    assert (outcome.status, "--jobs" in outcome.err) == (2, True)
