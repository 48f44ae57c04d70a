"""SCST's gradient, on a language so small that all its captions can be listed."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from bench.data.vocabulary import END, PAD, Vocabulary
from bench.decoding.sampling import emittable
from bench.features.inputs import collate
from bench.metrics.bleu import Bleu
from bench.training import objectives
from bench.training.gradients import Gradients
from bench.training.objectives import Item, TrainingText, objective_for
from bench.training.reward import TextReward
from tests.helpers import tiny
from tests.helpers.training import TEXT, scst

TWO_WORDS = TrainingText([["a b", "a"], ["b b"], ["b a"]], Vocabulary.from_captions(["a b"], 1), 2)
A, B = 4, 5
EVERY_CAPTION = torch.tensor([[END, PAD], *itertools.product([A, B], [A, B, END])])


def flat_gradient(value, model):
    weights = list(model.parameters())
    parts = torch.autograd.grad(value, weights, allow_unused=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def probability(model, inputs, caption):
    words = caption[caption != PAD]
    log_probs = emittable(model.log_probs(model.encode(inputs), words[None, None]))
    return log_probs[range(len(words)), words].sum().exp()


@pytest.mark.parametrize(("baseline", "samples"), [("greedy", 1), ("leave_one_out", 2)])
@pytest.mark.parametrize("bleu", [0, 5.0])
def test_its_expectation_is_the_gradient_of_the_expected_reward(
    baseline, samples, bleu, monkeypatch
):
    model, names = tiny.build("cptr", len(TWO_WORDS.vocabulary), frozen=True)
    inputs = tiny.inputs(names, 1)
    phase = scst(baseline, samples=samples, reward={"CIDEr": 1, "BLEU-2": bleu})
    others = [TextReward("BLEU-2", bleu, Bleu())] if bleu else []
    objective = objective_for("scst", phase, TWO_WORDS, rewards=others)
    chances = torch.stack([probability(model, inputs, caption) for caption in EVERY_CAPTION])
    assert chances.sum().item() == pytest.approx(1, abs=1e-5)
    rewards = torch.from_numpy(objective.reward([0], EVERY_CAPTION[None].numpy()))[0].float()
    exact = flat_gradient(-(chances * rewards).sum(), model)

    # Each set of captions that sampling could draw adds its gradient, weighted by its chance.
    expectation = torch.zeros_like(exact)
    for drawn in map(list, itertools.product(range(len(EVERY_CAPTION)), repeat=samples)):
        monkeypatch.setattr(objectives, "sample", lambda *_, at=drawn: EVERY_CAPTION[None, at])
        loss, _ = objective(model, inputs, [Item(0)], 0.0)
        expectation += chances[drawn].prod().item() * flat_gradient(loss, model)

    assert exact.abs().max() > 0.01
    assert_close(expectation, exact, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("micro_batch", [None, 1, 2])
def test_a_mean_over_words_divides_by_the_words_of_the_whole_batch(micro_batch, monkeypatch):
    model, names = tiny.build("updown", len(TEXT.vocabulary))
    images = tiny.images(names, 5)
    batch = [Item(image) for image in range(5)]
    drawn = []
    sample = objectives.sample
    monkeypatch.setattr(objectives, "sample", lambda *a: drawn.append(sample(*a)) or drawn[-1])

    def gradient(mean_over, micro_batch):
        model.zero_grad()
        objective = objective_for("scst", scst("greedy", mean_over=mean_over), TEXT)
        gradients = Gradients(model, objective, micro_batch)
        loader = (collate([images[i] for i in part]) for part in gradients.images([batch]))
        loss, _ = gradients.accumulate(batch, loader, 0.0, seed=3)
        return loss, model.predict.weight.grad.clone()

    by_caption = gradient("captions", None)
    words_in_a_caption = (drawn[0] != PAD).sum() / (5 * 4)
    assert words_in_a_caption > 2
    assert_close(gradient("words", micro_batch), [each / words_in_a_caption for each in by_caption])
