import errno
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from bench.config.settings import XePhase
from bench.data.vocabulary import PAD
from bench.decoding.beam import beam_search
from bench.decoding.policy import Policy
from bench.decoding.sampling import emittable, sample
from bench.errors import BenchError, UserError
from bench.layers import Batch
from bench.layers.registry import recipe_settings
from bench.training import loop
from bench.training.checkpoints import copy_weights
from bench.training.loop import is_finished
from bench.training.objectives import Item, TrainingText, objective_for
from bench.training.optimizers import learning_rate
from tests.helpers import tiny
from tests.helpers.training import TEXT, XE, scst, trainer


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "name", "rates"),
    [
        ("cptr", "xe", [3e-5] * 7 + [1.5e-5, 7.5e-6]),
        ("cptr", "scst", [7.5e-6] * 2 + [3.75e-6] * 2),
        ("fpdt", "xe", [1e-4 / 3, 2e-4 / 3] + [1e-4] * 8 + [2e-5] * 2 + [4e-6] * 18),
        ("fpdt", "scst", [5e-6] * 30),
        ("updown", "xe", [5e-4 * 0.8 ** (epoch // 3) for epoch in range(30)]),
    ],
)
def test_each_epoch_has_the_papers_learning_rate(model, name, rates, tmp_path):
    phase = recipe_settings(tiny.MODELS.entry(model))[0].phases[name]
    history = trainer(phase, tmp_path, scores=range(100)).run().history
    assert [epoch["lr"] for epoch in history] == pytest.approx(rates, rel=1e-9)


@pytest.mark.parametrize(("model", "dim"), [("m2", 512), ("ort", 512), ("xtransformer", 768)])
@pytest.mark.parametrize("step", [1, 5_000, 10_000, 90_000])
def test_noams_schedule(model, dim, step):
    phase = recipe_settings(tiny.MODELS.entry(model))[0].phases["xe"]
    expected = dim**-0.5 * min(step**-0.5, step * 10_000**-1.5)
    assert learning_rate(phase, 1, step, 10**6) == pytest.approx(expected, rel=1e-3)


def test_label_smoothing_spreads_its_share_over_the_other_words():
    log_probs, words = torch.randn(3, 5).log_softmax(1), torch.tensor([4, 1, 2])
    targets = torch.full((3, 5), 0.05).scatter(1, words[:, None], 0.8)
    found = Batch({}, words[None, None], smoothing=0.2).cross_entropy(log_probs)
    assert_close(found, -(targets * log_probs).sum(1).mean())


@pytest.mark.parametrize(
    "change",
    [
        {"optimizer": "radam"},
        {"betas": (0.5, 0.9)},
        {"epsilon": 1e-3},
        {"clip_value": 1e-3},
        {"label_smoothing": 0.1},
    ],
    ids=str,
)
def test_each_training_setting_has_an_effect(change, tmp_path):
    plain = trainer(XE, tmp_path / "a").run().history
    assert trainer(XE.model_copy(update=change), tmp_path / "b").run().history != plain


@pytest.mark.parametrize("name", ["xe", "scst"])
def test_fpdt_stops_after_five_epochs_without_a_new_best(name):
    phase = recipe_settings(tiny.MODELS.entry("fpdt"))[0].phases[name]
    scores = [1, 5, 2, 3, 4, 5, 4.9]
    assert [is_finished(phase, n, scores[:n]) for n in range(8)] == [False] * 7 + [True]
    assert not is_finished(phase, 7, [*scores[:6], 5.1])


def test_patience_can_wait_for_the_last_drop_of_the_rate():
    changes = {"epochs": 12, "patience": 2, "decay": ((5, 0.4), (7, 0.1))}
    early = XE.model_copy(update=changes)
    late = XE.model_copy(update=changes | {"patience_after_decay": True})

    def last_epoch(phase, scores):
        return next(n for n in range(13) if is_finished(phase, n, scores[:n]))

    for best, ends in ((3, (5, 8)), (7, (9, 9))):
        scores = [-abs(epoch - best) for epoch in range(1, 13)]
        assert (last_epoch(early, scores), last_epoch(late, scores)) == ends
    assert early.keyed() != late.keyed()
    assert XE.model_copy(update={"patience_after_decay": True}).keyed() == XE.keyed()


@pytest.mark.parametrize(("select", "epochs"), [("best", 2), ("last", 3)])
def test_selection_keeps_the_right_epochs_weights(select, epochs, tmp_path):
    chosen = trainer(XE.model_copy(update={"select": select}), tmp_path / "a", scores=[1, 3, 2])
    plain = trainer(XE.model_copy(update={"epochs": epochs}), tmp_path / "b", scores=[1, 2, 3])
    chosen.run(), plain.run()
    assert_close(chosen.model.state_dict(), plain.model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("each", [1, 5])
def test_an_xe_epoch_sees_every_caption_once(each):
    references = [["a"] * count for count in (1, 2, 5, 5, 6, 7)]
    phase = XePhase(objective="xe", epochs=1, lr=1, batch_captions=10, captions_per_image=each)
    objective = objective_for("xe", phase, TrainingText(references, TEXT.vocabulary, 6))
    batches = objective.batches(np.random.default_rng(0))
    seen = [(image, c) for batch in batches for image, captions in batch for c in captions]
    assert sorted(seen) == [(i, c) for i, texts in enumerate(references) for c in range(len(texts))]
    assert {len(batch) for batch in batches[:-1]} == {10 // each}
    assert batches != objective.batches(np.random.default_rng(1))


@pytest.mark.long
@pytest.mark.parametrize(
    "phase",
    [scst("greedy", samples=16), scst("beam_mean"), scst("leave_one_out", samples=8, dropout=True)],
    ids=lambda phase: phase.baseline,
)
def test_scst_raises_the_reward(phase, tmp_path):
    start = trainer(XE.model_copy(update={"epochs": 2, "select": "last"}), tmp_path / "xe")
    start.run()
    phase = phase.model_copy(update={"epochs": 30, "batch_images": 6, "lr": 2e-3})
    rewards = [e["reward"] for e in trainer(phase, tmp_path, start.model).run().history]
    assert np.mean(rewards[-5:]) > 1.3 * np.mean(rewards[:5])


def test_the_beam_mean_loss_is_equation_10():
    model, names = tiny.build("fpdt", len(TEXT.vocabulary))
    inputs, objective = tiny.inputs(names, 2), objective_for("scst", scst("beam_mean"), TEXT)
    loss, _ = objective(model, inputs, [Item(0), Item(1)], 0.0)
    beams = beam_search(Policy.encoding([model], [inputs]), 4, TEXT.max_words)
    rewards = objective.reward([0, 1], beams.captions.numpy())
    assert (beams.captions[..., 0] != PAD).all()
    expected = -((rewards - rewards.mean(1, keepdims=True)) * beams.scores.numpy()).mean()
    assert expected != 0
    assert loss.item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("baseline", ["greedy", "leave_one_out"])
def test_the_sampling_losses_subtract_their_baselines(baseline):
    model, names = tiny.build("fpdt", len(TEXT.vocabulary))
    inputs, objective = tiny.inputs(names, 1), objective_for("scst", scst(baseline), TEXT)
    torch.manual_seed(0)
    loss, _ = objective(model, inputs, [Item(0)], 0.0)
    torch.manual_seed(0)
    policy = Policy.encoding([model], [inputs])
    samples, greedy = sample(policy, 4, TEXT.max_words), beam_search(policy, 1, TEXT.max_words)
    rewards, expected = objective.reward([0], samples.numpy())[0], 0
    for k, caption in enumerate(samples[0]):
        words = caption[caption != PAD]
        log_probs = emittable(model.log_probs(model.encode(inputs), words[None, None]))
        others = np.delete(rewards, k).mean()
        base = (
            objective.reward([0], greedy.captions.numpy()).item()
            if baseline == "greedy"
            else others
        )
        expected -= (rewards[k] - base) * log_probs[range(len(words)), words].sum().item() / 4
    assert expected != 0
    assert loss.item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("phase", [XE, scst("greedy"), scst("beam_mean", dropout=True)], ids=repr)
@pytest.mark.parametrize("stop_at", [2, 4, 9])
def test_resuming_repeats_an_uninterrupted_run_exactly(phase, stop_at, tmp_path, monkeypatch):
    whole = trainer(phase, tmp_path / "whole", dropout=0.2)
    history = whole.run().history

    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    first, calls = trainer(phase, tmp_path, dropout=0.2), iter(range(1, 99))

    def interrupt(*_):
        if next(calls) == stop_at:
            raise KeyboardInterrupt

    first.model.encoder.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        first.run()
    second = trainer(phase, tmp_path, dropout=0.2, seed=0 if stop_at == 2 else 99)
    assert second.run().history == history
    assert_close(second.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    trainer(XE.model_copy(update={"epochs": 1}), tmp_path).run()
    saved = (tmp_path / "resume.pt").read_bytes()
    diverging = trainer(XE, tmp_path)
    diverging.model.decoder.predict.register_forward_hook(lambda *call: call[2] * torch.nan)
    with pytest.raises(BenchError, match="diverged in epoch 2, step 1"):
        diverging.run()
    assert (tmp_path / "resume.pt").read_bytes() == saved
    resumed = trainer(XE, tmp_path)
    assert len(resumed.run().history) == 3
    assert all(weight.isfinite().all() for weight in copy_weights(resumed.model).values())


def test_a_failed_write_leaves_the_old_checkpoint(tmp_path, monkeypatch):
    trainer(XE.model_copy(update={"epochs": 1}), tmp_path).run()
    saved = (tmp_path / "resume.pt").read_bytes()

    def fill_the_disk(state, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        trainer(XE, tmp_path).run()
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [saved]


def test_a_strangers_checkpoint_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "resume.pt").write_bytes(pickle.dumps(Payload(), 2))
    with pytest.raises(UserError, match="more than tensors"):
        trainer(XE, tmp_path).run()
    assert not (tmp_path / "ran").exists()
