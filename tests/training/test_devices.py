"""The GPU's path. Each test with a `device` also runs on the CPU, with the GPU's choices forced.

`benchmarks/gpu.sh` runs them on CUDA.
"""

import copy
import os
import shutil
import signal
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

from bench.config.settings import DecodeSettings, PassSettings
from bench.decoding.captioning import caption_batch
from bench.decoding.replay import compile_decoding
from bench.errors import BenchError, UserError
from bench.features import inputs as loading
from bench.features.inputs import InputReader, Photos, collate, on_device
from bench.launch import stopping
from bench.launch.device import autocast, choose_precision, release_memory
from bench.layers import Batch, Packing
from bench.layers.packing import send
from bench.training import loop
from bench.training.gradients import Tally, prepare_blocks
from bench.training.objectives import TrainingText, objective_for
from tests.helpers import tiny
from tests.helpers.training import (
    REFERENCES,
    SENTENCES,
    TEXT,
    VOCABULARY,
    XE,
    random_captions,
    scst,
    trainer,
)

MODELS = list(tiny.MODELS.entries)
FPDT = type(tiny.build("fpdt")[0])


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    if request.param == "cuda" and not os.environ.get("BENCH_TEST_CUDA"):
        pytest.skip("BENCH_TEST_CUDA=1 runs the tests that need a GPU")
    if request.param == "cpu":
        monkeypatch.setattr("bench.training.gradients.steps_between_reads", lambda device: 32)
        monkeypatch.setattr(loading, "loader_workers", lambda device: 2)
    return torch.device(request.param)


def on(device, name, phase, path, passes=None, **changes):
    model, names = tiny.build(name, len(TEXT.vocabulary), **changes)
    images = tiny.images(names, len(REFERENCES))
    return loop.Trainer(
        label="test",
        model=model.to(device),
        phase=phase,
        objective=objective_for("xe", phase, TEXT),
        load=lambda batches: (on_device(collate([images[i] for i in b]), device) for b in batches),
        validate=lambda precision: 1.0,
        seed=7,
        resume_file=path / "resume.pt",
        passes=passes or PassSettings(),
    )


def gradients(model, batch):
    model.zero_grad()
    torch.manual_seed(0)
    loss = sum(model.loss(batch, "xe", 0.0).values())
    loss.backward()
    return loss, {name: w.grad.cpu() for name, w in model.named_parameters() if w.grad is not None}


def batch_on(device, names):
    return Batch(on_device(tiny.inputs(names, 4), device), send(random_captions(4, 3), device))


@pytest.mark.parametrize("name", MODELS)
def test_an_xe_pass_reads_nothing_from_the_device(name):
    """A meta tensor has no values, so whatever would wait for a GPU's raises an error."""
    meta, (model, names) = torch.device("meta"), tiny.build(name)
    batch = batch_on(meta, names)
    terms = model.to(meta).train().loss(batch._replace(smoothing=0.1), "xe", 99.0)
    terms["xe"].backward()  # RFNet's other term has no backward on this device
    assert any(weight.grad is not None for weight in model.parameters())
    with pytest.raises((NotImplementedError, RuntimeError)):
        batch.captions[batch.captions != 0]


@pytest.mark.parametrize("inference", [False, True])
def test_packing_a_sent_mask_reads_nothing_from_the_device(inference):
    meta = torch.device("meta")
    with torch.inference_mode(inference):
        mask = send(torch.tensor([[True, False, True]]), meta)
        assert Packing(mask).pack(torch.empty(1, 3, 4, device=meta)).shape == (2, 4)
        assert Packing(Packing.whole((1, 3), meta).mask).full


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("last_is_real", [False, True])
def test_a_mask_that_changes_after_it_is_sent_is_packed_anew(device, inference, last_is_real):
    values = torch.arange(3, device=device)[None]
    with torch.inference_mode(inference):
        mask = send(torch.tensor([[True, True, last_is_real]]), device)
        mask[0, 0] = False
        expected = [1, 2] if last_is_real else [1]
        assert Packing(mask).pack(values).tolist() == expected
        assert Packing(copy.deepcopy(mask)).pack(values).tolist() == expected


@pytest.mark.parametrize("name", ["cptr", "fpdt", "updown"])
def test_xe_steps_do_not_wait(device, name, tmp_path, monkeypatch):
    training = on(device, name, XE.model_copy(update={"clip_norm": 1.0}), tmp_path)
    batches, reads = training.objective.batches(np.random.default_rng(0)) * 4, []
    training.take_steps(batches[:1])  # the optimizer makes its state
    with monkeypatch.context() as patch:
        patch.setattr(Tally, "read", lambda self, progress: reads.append(len(self._steps)))
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("error")
        try:
            training.take_steps(batches)
        finally:
            if device.type == "cuda":
                torch.cuda.set_sync_debug_mode("default")
    assert reads == [len(batches)]


@pytest.mark.parametrize("name", MODELS)
def test_the_loss_and_gradients_are_the_cpus(device, name, monkeypatch):
    model, names = tiny.build(name)
    loss, expected = gradients(model, batch_on(torch.device("cpu"), names))
    monkeypatch.setattr(FPDT, "counts_tokens", lambda self, mask: False)
    found, ours = gradients(model.to(device), batch_on(device, names))
    assert found.item() == pytest.approx(loss.item(), rel=1e-3)
    assert_close(ours, expected, atol=2e-3 if device.type == "cuda" else 1e-6, rtol=1e-3)


@pytest.mark.parametrize("name", ["cptr", "fpdt", "aoanet"])
def test_a_model_learns_and_decodes_in_the_devices_precision(device, name):
    model, names = tiny.build(name, len(VOCABULARY))
    objective = objective_for("xe", XE, TrainingText([[s] for s in SENTENCES], VOCABULARY, 8))
    items = sorted(item for batch in objective.batches(np.random.default_rng(0)) for item in batch)
    inputs = on_device(tiny.inputs(names, len(SENTENCES)), device)
    optimizer = torch.optim.Adam(model.to(device).parameters(), 4e-3, fused=True)
    for _ in range(120):
        optimizer.zero_grad()
        with autocast(device, choose_precision("auto", device)):
            loss, _ = objective(model, inputs, items, 0.0)
        loss.backward()
        optimizer.step()
    assert (
        caption_batch(
            [model],
            [inputs],
            VOCABULARY,
            DecodeSettings(beam=3),
            8,
            choose_precision("auto", device),
        )
        == SENTENCES
    )


@pytest.mark.parametrize("name", ["cptr", "fpdt"])
def test_attention_takes_a_fused_kernel(device, name):
    """CPTR has no mask, so flash attention must do. FPDT's padding needs the efficient kernel."""
    model, names = tiny.build(name, **({"heads": 2} if name == "fpdt" else {}))
    kernels = [SDPBackend.FLASH_ATTENTION] + [SDPBackend.EFFICIENT_ATTENTION] * (name == "fpdt")
    with sdpa_kernel(kernels), autocast(device, choose_precision("auto", device)):
        loss, found = gradients(model.to(device).train(), batch_on(device, names))
    assert loss.isfinite()
    assert found


@pytest.mark.parametrize("phase", [XE, scst("greedy"), scst("beam_mean")], ids=["xe", "a", "b"])
def test_a_signal_between_reads_loses_no_step(device, phase, tmp_path):
    whole = on(device, "fpdt", phase, tmp_path / "whole", dropout=0.2)
    history = whole.run().history
    first, calls = on(device, "fpdt", phase, tmp_path, dropout=0.2), iter(range(1, 99))
    first.model.encoder.register_forward_hook(
        lambda *_: signal.raise_signal(signal.SIGUSR1) if next(calls) == 5 else None
    )
    with pytest.raises(stopping.Stopped), stopping.on_signals(signal.SIGUSR1):
        first.run()
    second = on(device, "fpdt", phase, tmp_path, dropout=0.2, seed=99)
    resumed = second.run().history
    if device.type == "cpu":
        assert resumed == history
        assert_close(second.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)
    else:  # a GPU adds in any order
        assert resumed == [pytest.approx(epoch, rel=0.05) for epoch in history]


def test_reading_late_changes_no_figure(tmp_path, monkeypatch):
    expected = trainer(XE, tmp_path / "a").run().history
    monkeypatch.setattr("bench.training.gradients.steps_between_reads", lambda device: 2)
    assert trainer(XE, tmp_path / "b").run().history == expected


def test_a_divergence_that_is_read_late_is_named_and_never_saved(device, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    diverging, calls = on(device, "fpdt", XE, tmp_path), iter(range(1, 99))
    diverging.model.decoder.predict.register_forward_hook(
        lambda *call: call[2] * (torch.nan if next(calls) == 5 else 1)
    )
    with pytest.raises(BenchError, match="diverged in epoch 2, step 2"):
        diverging.run()
    saved = torch.load(tmp_path / "resume.pt")
    assert all(weight.isfinite().all() for weight in saved["model"].values())


@pytest.mark.parametrize("name", ["cptr", "fpdt", "m2"])
def test_activation_checkpointing_keeps_less_and_changes_no_gradient(device, name):
    found = []
    for on_or_off in (False, True):
        model, names = tiny.build(name, dropout=0.2)
        prepare_blocks(model.to(device).train(), PassSettings(activation_checkpointing=on_or_off))
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor, kept=kept: kept.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            found.append((gradients(model, batch_on(device, names))[1], sum(kept)))
    assert_close(found[1][0], found[0][0], atol=1e-5, rtol=1e-4)
    assert found[1][1] < found[0][1] / 2


@pytest.mark.long
@pytest.mark.parametrize("name", ["cptr", "fpdt"])
def test_compiled_layers_train_as_eager_ones_do(device, name, tmp_path, monkeypatch):
    """On a CPU the graphs are traced whole, but no C++ is built."""
    real, graphs = torch.compile, []

    def traced(graph, inputs):
        graphs.append(graph)
        return graph

    if device.type == "cpu":
        monkeypatch.setattr(
            torch,
            "compile",
            lambda f, **options: real(f, backend=traced, fullgraph=True, **options),
        )
    torch.compiler.reset()
    eager = on(device, name, XE, tmp_path / "a")
    compiled = on(device, name, XE, tmp_path / "b", PassSettings(compile=True))
    expected = [pytest.approx(epoch, rel=1e-2) for epoch in eager.run().history]
    assert compiled.run().history == expected
    assert compiled.model.state_dict().keys() == eager.model.state_dict().keys()
    assert device.type == "cuda" or 2 <= len(graphs) <= 6


@pytest.mark.long
@pytest.mark.parametrize("name", ["cptr", "fpdt"])
def test_a_replayed_step_gives_the_same_captions_and_the_same_scst(device, name, tmp_path):
    """On a GPU the step is a CUDA graph, which is replayed from the third batch on."""
    torch.compiler.reset()
    phase = scst("leave_one_out", epochs=2)
    eager, replayed = (on(device, name, phase, tmp_path / each) for each in "ab")
    compile_decoding(replayed.model, **({"backend": "eager"} if device.type == "cpu" else {}))
    for rows in ([0, 1, 2], [3, 4, 5], [1, 3, 5], [2, 4]):
        (inputs,) = eager.load([rows])
        expected, found = (
            caption_batch([each.model], [inputs], VOCABULARY, DecodeSettings(beam=3), 8)
            for each in (eager, replayed)
        )
        assert found == expected
    expected = [pytest.approx(epoch, rel=1e-2) for epoch in eager.run().history]
    assert replayed.run().history == expected


def test_a_model_without_shared_layers_says_that_nothing_is_compiled(capfd):
    prepare_blocks(tiny.build("lstm")[0], PassSettings(compile=True))
    assert "compile and activation_checkpointing do nothing" in capfd.readouterr().err


def test_workers_deliver_the_batches_in_order(device):
    images = tiny.images(["grid", "regions"], 7)
    reader = InputReader({n: [image[n] for image in images].__getitem__ for n in images[0]})
    batches = [[0, 5], [3], [6, 1, 2], [4]]
    for rows, found in zip(batches, reader.batches(batches, device), strict=True):
        assert_close(found, collate([images[row] for row in rows]), check_device=False)
        assert found["grid"].values.device.type == device.type


def test_a_workers_error_is_one_message(device, tmp_path):
    Image.new("RGB", (32, 32)).save(tmp_path / "here.jpg")
    reader = InputReader({"pixels": Photos([tmp_path / "here.jpg", tmp_path / "gone.jpg"], 32)})
    with pytest.raises(UserError) as raised:
        list(reader.batches([[0], [1], [1]], device))
    assert str(raised.value) == f"{tmp_path / 'gone.jpg'} is missing."


@pytest.mark.long
def test_workers_are_outside_the_group_that_gets_ctrl_c(device):
    reader = InputReader({"group": lambda row: np.array([os.getpgrp()])})
    _read_by_the_trainer, *later = reader.batches([[0]] * 3, device)
    groups = {inputs["group"].values.item() for inputs in later}
    assert os.getpgrp() not in groups


def test_workers_outlive_the_signals_that_slurm_sends_to_every_process(device):
    reader = InputReader({"pid": lambda row: np.array([os.getpid()])})
    batches = reader.batches([[0]] * 40, device)
    workers = {next(batches)["pid"].values.item() for _ in range(5)} - {os.getpid()}
    for name in ("TERM", "USR2", "INT"):
        subprocess.run(["sh", "-c", f"kill -{name} {' '.join(map(str, workers))}"], check=True)
    assert len(list(batches)) == 35


def test_batches_that_outgrow_shared_memory_take_the_pipes(device, monkeypatch, capfd):
    rows = [[0], [1], [2]]
    reader = InputReader({"n": lambda row: np.full(1000, row)})
    assert list(reader.batches(rows, device))[-1]["n"].values.is_shared()
    assert capfd.readouterr().err == ""

    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10_000))
    values = [inputs["n"].values for inputs in reader.batches(rows, device)]
    assert [each[0, -1].item() for each in values] == [0, 1, 2]
    assert values[-1].is_cuda or not values[-1].is_shared()
    assert "--shm-size" in capfd.readouterr().err


def test_released_memory_goes_back_to_the_card(device):
    if device.type == "cpu":
        pytest.skip("Only a GPU has torch's cache")
    before = torch.cuda.memory_reserved()
    cycle = [torch.empty(2**30, dtype=torch.uint8, device=device)]
    cycle.append(cycle)
    del cycle
    release_memory()
    assert torch.cuda.memory_reserved() <= before
