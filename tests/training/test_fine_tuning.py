"""Training a ViT: its own rate, holding it frozen, augmentation, and the watch for a collapse."""

from math import cos, pi

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from bench.config.schema import replaced
from bench.config.settings import PassSettings
from bench.errors import BenchError, UserError
from bench.experiment.expand.settings import resolve
from bench.experiment.resources import Resources
from bench.features.inputs import collate
from bench.store.workspace import Workspace
from bench.training import loop
from bench.training.checkpoints import copy_weights
from bench.training.encoder import augmented
from bench.training.objectives import objective_for
from bench.training.optimizers import build_optimizer, learning_rate
from bench.workspace.scaffold import create_workspace
from tests.helpers import tiny
from tests.helpers.steps import named
from tests.helpers.training import REFERENCES, TEXT, XE

EVERYTHING = {
    "encoder_lr": 1e-4,
    "frozen_epochs": 1,
    "augment": ("crop", "flip", "colour", "randaugment"),
    "optimizer": "adamw",
    "weight_decay": 0.1,
    "schedule": "cosine",
}


def trainer(path, micro_batch=None, dropout=0.0, **changes):
    model, names = tiny.build("cptr", len(TEXT.vocabulary), dropout=dropout)
    images = tiny.images(names, len(REFERENCES))
    phase = replaced(XE, select="last", **changes)
    return loop.Trainer(
        passes=PassSettings(precision="float32", micro_batch=micro_batch),
        label="test",
        model=model,
        phase=phase,
        objective=objective_for("xe", phase, TEXT),
        load=lambda batches: (collate([images[i] for i in batch]) for batch in batches),
        validate=lambda _: 0.0,
        seed=7,
        resume_file=path / "resume.pt",
    )


def moved(own, work):
    """The most that any weight of the encoder, and of the decoder, has moved."""
    before = copy_weights(own.model)
    work()
    gaps = {
        name: (after - before[name]).abs().max() for name, after in copy_weights(own.model).items()
    }
    return [
        max(gaps[name] for name in gaps if name.startswith(part)).item()
        for part in ("encoder", "decoder")
    ]


def test_the_encoder_steps_at_its_own_rate(tmp_path):
    own = trainer(tmp_path, encoder_lr=1e-5)
    batch = own.objective.batches(np.random.default_rng(0))[:1]
    # Adam's first step is the rate itself.
    assert moved(own, lambda: own.take_steps(batch)) == pytest.approx([1e-5, XE.lr], rel=0.02)


@pytest.mark.parametrize(("frozen_epochs", "moves"), [(3, False), (2, True)])
def test_the_encoder_stays_frozen_for_its_epochs(tmp_path, frozen_epochs, moves):
    own = trainer(tmp_path, frozen_epochs=frozen_epochs, optimizer="adamw", weight_decay=0.1)
    encoder, decoder = moved(own, own.run)
    assert (encoder > 0, decoder > 0) == (moves, True)


def test_weight_decay_spares_norms_and_biases():
    model, _ = tiny.build("cptr")
    phase = replaced(XE, optimizer="adamw", weight_decay=0.5, encoder_lr=XE.lr / 10)
    optimizer = build_optimizer(phase, model)
    loop.set_rate(optimizer, phase.lr)
    before = copy_weights(model)
    for weight in model.parameters():
        weight.grad = torch.zeros_like(weight)
    optimizer.step()
    for name, weight in model.named_parameters():
        rate = phase.encoder_lr if name.startswith("encoder") else phase.lr
        is_spared = "norm" in name or name.endswith("bias")
        assert_close(
            weight.data, before[name] * (1 if is_spared else 1 - rate * 0.5), rtol=1e-6, atol=0
        )


def test_the_cosine_follows_the_warm_up_and_replaces_the_decays():
    phase = replaced(XE, schedule="cosine", warmup_steps=2, decay=((2, 0.01),))
    rates = [learning_rate(phase, (step + 3) // 4, step, 4) / XE.lr for step in range(1, 13)]
    assert rates == pytest.approx([0.5, 1, *((1 + cos(pi * n / 10)) / 2 for n in range(10))])
    assert phase.keyed() == replaced(phase, decay=()).keyed()


@pytest.mark.parametrize("name", EVERYTHING["augment"])
def test_each_photo_is_varied_by_its_place_in_the_whole_batch(name):
    images = tiny.images(["pixels"], 6)
    whole = augmented(collate(images), [name], 1, 0)["pixels"].values
    assert not torch.equal(whole, collate(images)["pixels"].values)
    assert torch.equal(whole[4:], augmented(collate(images[4:]), [name], 1, 4)["pixels"].values)
    assert not torch.equal(whole, augmented(collate(images), [name], 2, 0)["pixels"].values)


def test_with_all_of_it_a_batchs_parts_give_the_loss_of_the_whole(tmp_path):
    whole = trainer(tmp_path / "a", **EVERYTHING).run().history
    parts = trainer(tmp_path / "b", micro_batch=1, **EVERYTHING).run().history
    assert parts == [pytest.approx(epoch, rel=1e-4) for epoch in whole]
    assert whole != trainer(tmp_path / "c", **EVERYTHING | {"augment": ()}).run().history


@pytest.mark.parametrize("stop_at", [3, 5])
def test_with_all_of_it_a_resumed_run_has_the_same_bytes(tmp_path, monkeypatch, stop_at):
    whole = trainer(tmp_path / "whole", dropout=0.2, **EVERYTHING)
    whole.run()
    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    first, calls = trainer(tmp_path, dropout=0.2, **EVERYTHING), iter(range(1, 99))

    def interrupt(*_):
        if next(calls) == stop_at:
            raise KeyboardInterrupt

    first.model.decoder.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        first.run()
    second = trainer(tmp_path, dropout=0.2, **EVERYTHING)
    second.run()
    assert_close(second.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


def test_a_rate_that_makes_all_photos_alike_stops_the_run(tmp_path):
    with pytest.raises(BenchError, match=r"the ViT has collapsed.*encoder_lr"):
        trainer(tmp_path, encoder_lr=1.0).run()


@pytest.mark.parametrize(
    ("profile", "typed", "rates"),
    [
        ("paper", {}, [None, None]),
        ("paper", {"pretrain": "facebook/dinov2-small"}, [5e-6, 1e-6]),
        ("demo", {}, [5e-5, 1e-5]),
        ("flickr8k", {"pretrain": "vit_tiny_patch16_224.augreg_in21k_ft_in1k"}, [5e-5, 1e-5]),
        ("demo", {"xe.encoder_lr": 2e-4, "scst.encoder_lr": 1e-4}, [2e-4, None]),
    ],
)
def test_the_default_rate_is_one_that_the_encoder_bears(tmp_path, profile, typed, rates):
    create_workspace(tmp_path)
    resources = Resources(Workspace.open(profile, tmp_path))
    settings = resolve("cptr", resources, typed={"vit.frozen": False} | typed).settings
    assert [phase.encoder_lr for phase in settings.phases.values()] == rates


def test_a_frozen_vit_has_none_of_it_in_its_key_and_no_sweep_over_it(resources, bench):
    typed = {"xe.encoder_lr": 1e-5, "xe.augment": ["flip"], "xe.frozen_epochs": 1}
    assert named(resources, "cptr", typed).id == named(resources, "cptr").id
    refused = bench("ablate", "--grid", "xe.augment=[flip],[crop,flip]")
    assert (refused.status, "Add --set vit.frozen=false" in refused.err) == (2, True)


@pytest.mark.long
def test_a_run_starts_from_another_ones_weights_and_words(workspace, resources, bench):
    xe = ["train", "fpdt", "--set=stage=xe", "--json"]
    first, other = (bench(*xe, f"--set=seed={seed}").json for seed in (0, 1))
    idle = ["--set=xe.lr=1e-12", "--set=xe.epochs=1", "--set=data.train_images=2"]
    again = bench(*xe, *idle, f"--set=start_from={first['run'][:8]}").json
    assert again["scores"] == first["scores"]
    assert again["run"] != bench(*xe, *idle, f"--set=start_from={other['run']}").json["run"]

    assert bench("runs", "--remove", first["run"]).status == 2
    wider = bench(*xe, f"--set=start_from={first['run']}", "--set=decoder_dim=32")
    assert (wider.status, "no place for weights" in wider.err) == (2, True)
    with pytest.raises(UserError, match="run"):
        named(resources, "fpdt", {"start_from": "0123456789abcdef"})
