"""bf16 on a CPU. torch emulates it where the hardware lacks it, so these run anywhere."""

import json
from pathlib import Path

import pytest
import torch

import bench as api
from bench.config.settings import DataSettings, DetectorSettings
from bench.data.prepare import prepare
from bench.features.detector import Detector
from bench.features.extraction import Extracted
from bench.launch import stopping
from bench.launch.device import autocast, choose_precision
from bench.layers.attention import KeysValues, attend
from bench.store.records import Checkpoint, document_path, find_run, load_predictions
from bench.store.store import Store
from bench.training.checkpoints import copy_weights
from tests.helpers.training import XE, scst, trainer

CPU = torch.device("cpu")


def trained(phase, path, precision):
    each = trainer(phase, path, precision=precision)
    progress = each.run()
    return copy_weights(each.model), progress


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def stop_before_second_epoch(phase, path, precision):
    def before_epoch(val_ciders):
        if val_ciders:
            raise stopping.Stopped

    stopped = trainer(phase, path, precision=precision)
    stopped.before_epoch = before_epoch
    with pytest.raises(stopping.Stopped):
        stopped.run()


@pytest.mark.parametrize(("has_it", "expected"), [(True, "bf16"), (False, "float32")])
def test_auto_follows_the_hardware_and_a_setting_overrides_it(has_it, expected, monkeypatch):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: has_it)
    assert choose_precision("auto", CPU) == expected
    assert [choose_precision(each, CPU) for each in ("bf16", "float32")] == ["bf16", "float32"]


@pytest.mark.parametrize("phase", [XE, scst("greedy")], ids=["xe", "scst"])
@pytest.mark.parametrize(("first", "later"), [("bf16", "float32"), ("float32", "bf16")])
def test_a_resumed_phase_keeps_its_precision_and_ends_the_same(phase, first, later, tmp_path):
    phase = phase.model_copy(update={"select": "last"})
    whole, _ = trained(phase, tmp_path / "whole", first)
    other, _ = trained(phase, tmp_path / "other", later)
    stop_before_second_epoch(phase, tmp_path / "cut", first)
    resumed, progress = trained(phase, tmp_path / "cut", later)
    assert progress.precision == first
    assert same(resumed, whole)
    assert not same(resumed, other)


def test_a_phase_that_the_first_release_began_goes_on_in_float32(tmp_path):
    stop_before_second_epoch(XE, tmp_path, "float32")
    state = torch.load(tmp_path / "resume.pt")
    del state["progress"]["precision"]
    torch.save(state, tmp_path / "resume.pt")
    assert trained(XE, tmp_path, "bf16")[1].precision == "float32"


@pytest.mark.parametrize("baseline", ["greedy", "beam_mean", "leave_one_out"])
def test_casts_kept_for_decoding_cut_no_gradient_of_scst(baseline, tmp_path):
    with_gradients = {}
    for precision in ("bf16", "float32"):
        each = trainer(scst(baseline), tmp_path, precision=precision)
        each.time_epoch(1)
        weights = each.model.named_parameters()
        with_gradients[precision] = {name for name, w in weights if w.grad is not None}
    assert with_gradients["bf16"] == with_gradients["float32"]


@pytest.mark.parametrize("masking", ["none", "causal", "padding", "bias"])
@pytest.mark.parametrize("tokens", [8, 130])
def test_training_in_bf16_attends_as_float32_does_on_the_same_numbers(masking, tokens):
    """Exactly so with the fused kernel. Over few tokens, plain products round as bf16 does."""
    generator = torch.Generator().manual_seed(0)
    numbers = torch.randn(4, 2, 3, tokens, tokens, generator=generator).bfloat16()

    def attended_and_gradients(dtype):
        leaf = numbers.to(dtype, copy=True).requires_grad_()
        queries, keys, values, bias = leaf
        mask = {"padding": torch.arange(tokens)[None] < 5, "bias": bias}.get(masking)
        with autocast(CPU, "bf16" if dtype == torch.bfloat16 else "float32"):
            attended = attend(queries, KeysValues(keys, values, mask), 0.0, masking == "causal")
        attended.sum().backward()
        assert attended.dtype == dtype
        return torch.cat([attended[None], leaf.grad]).bfloat16()

    expected = attended_and_gradients(torch.float32)
    found = attended_and_gradients(torch.bfloat16)
    if tokens > 128 or masking == "causal":
        assert torch.equal(found, expected)
    else:
        assert (found - expected).float().norm() < 2**-7 * expected.float().norm()


def test_features_have_the_precision_that_is_asked_for(tmp_path, tiny_detector, monkeypatch):
    detector = Detector(DetectorSettings(weights=str(tiny_detector), resolution=32))
    store = Store(tmp_path)
    dataset = prepare(DataSettings(path="demo", demo_images=(66, 1, 1)), store)

    def second_shard(precision):
        features = Extracted("grid", detector, store, precision).ensure(dataset, [65])
        return features.read("grid", 65).astype(float)

    # `auto` goes on as it began, whatever the next machine has.
    with monkeypatch.context() as patch:
        patch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: True)
        Extracted("grid", detector, store, "auto").ensure(dataset, [0])
    in_bf16 = second_shard("auto")
    assert (second_shard("bf16") == in_bf16).all()
    assert len(list(tmp_path.glob("features/*"))) == 1

    in_float32 = second_shard("float32")
    assert 0 < abs(in_bf16 - in_float32).max() < 0.05 * abs(in_float32).max()


def test_a_run_has_the_precision_that_is_asked_for(resources):
    def trained(precision):
        settings = {"stage": "xe", "xe.epochs": 1, "precision": precision}
        run = find_run(resources.store, api.train("fpdt", settings=settings).run)
        phase = Checkpoint.load(document_path(resources.store, "checkpoints", run.checkpoint))
        used = {phase.environment["precision"], *phase.environment["feature_precision"].values()}
        return run.id, used | {load_predictions(resources.store, run.predictions["val"]).precision}

    auto = trained("auto")
    assert auto[1] == {"float32"}
    assert trained("float32") == auto
    other, precisions = trained("bf16")
    assert (other != auto[0], precisions) == (True, {"bf16"})
    assert trained("bf16")[0] == other


def test_evaluation_decodes_in_the_precision_that_is_asked_for(workspace, bench):
    run = api.train("fpdt", settings={"stage": "xe", "xe.epochs": 1}).run
    for precision in ("bf16", "float32"):
        out = bench("evaluate", run, f"--set=precision={precision}").out
        assert (
            json.loads(Path(out.rpartition("Captions: ")[2].strip()).read_text())["precision"]
            == precision
        )


def test_a_table_that_mixes_precisions_says_so(workspace):
    def table(second):
        rows = f"[{{label: A}}, {{label: B, set: {{precision: {second}, seed: 1}}}}]"
        study = f"title: T\nmodel: fpdt\nset: {{stage: xe, xe.epochs: 1}}\nrows: {rows}"
        (workspace / "ablations/mine.yaml").write_text(study)
        sweep = api.ablate("mine")
        exports = [next(sweep.page.parent.glob(f"*.{kind}")) for kind in ("csv", "md", "tex")]
        return [
            sweep.text,
            *sweep.notes[-1:],
            *(file.read_text() for file in [sweep.page, *exports]),
        ]

    assert not any("share their precisions" in text for text in table("float32"))
    texts = table("bf16")
    assert all("Precisions: float32 for A; bf16 for B." in text for text in texts[:5])
    assert "share their precisions" in texts[5]  # the LaTeX has room for no more
