"""What every registered model must do. A new model is tested here as soon as it has a recipe."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from bench.config.settings import DecodeSettings
from bench.data.vocabulary import PAD, START, Vocabulary, pad_rows
from bench.decoding.captioning import caption_batch
from bench.decoding.policy import reorder
from bench.features.inputs import collate
from bench.layers import Batch, Tokens
from bench.layers.registry import recipe_settings
from bench.training.objectives import TrainingText, objective_for
from tests.helpers import tiny
from tests.helpers.training import SENTENCES, VOCABULARY, random_captions

VARIANTS = [
    ("cptr", {"frozen": True}),
    ("clipcap", {"frozen": True, "train_decoder": True}),
    ("fpdt", {"fusion": False}),
    ("fpdt", {"fusion_rule": "pairs"}),
    ("fpdt", {"parallel_input": False}),
    ("fpdt", {"features": "grid"}),
    ("fpdt", {"features": "regions", "memory_slots": 0}),
    ("fpdt", {"decoder_layers": 3}),
    ("transformer", {"features": "grid"}),
    ("att2in", {"rectified_inputs": True, "features": "regions"}),
    ("lstm_a", {"variant": "A5"}),
    ("gcn_lstm", {"relations": True, "graph_dim": tiny.WIDTH}),
    ("sgae", {"relations": True}),
]
pytestmark = pytest.mark.parametrize(
    ("name", "changes"), [(name, {}) for name in tiny.MODELS.entries] + VARIANTS, ids=str
)


@torch.no_grad()
def test_cached_steps_equal_teacher_forcing(name, changes):
    model, names = tiny.build(name, **changes)
    captions = random_captions(4, 3)
    memory = model.encode(tiny.inputs(names, 4))
    words = torch.full((4, 3), START)
    (state,) = reorder([model.init_state(memory)], torch.zeros_like(words))
    swap, steps = torch.tensor([[2, 1, 0]] * 4), []
    for position in range(captions.shape[-1]):
        # Beam search reorders the state between steps, so step in swapped order and swap back.
        log_probs, state = model.step(memory, reorder([state], swap)[0], words.flip(1))
        (state,) = reorder([state], swap)
        steps.append(log_probs.flip(1))
        words = captions[..., position]
    forced = model.log_probs(memory, captions)
    assert_close(torch.stack(steps, 2)[captions != PAD], forced, atol=1e-5, rtol=0)
    assert_close(forced.exp().sum(-1), torch.ones(len(forced)))


@torch.no_grad()
def test_padding_and_batch_size_change_nothing(name, changes):
    model, names = tiny.build(name, **changes)
    images, captions = tiny.images(names, 5), random_captions(5, 2)
    for key in {"regions", "boxes", "relations"} & set(names):
        images[2][key] = images[2][key][:0]
    alone = [
        model.log_probs(model.encode(collate([image])), caption[caption != PAD][None, None])
        for image, own in zip(images, captions, strict=True)
        for caption in own
    ]
    padded = dict(collate(images))
    for key in set(padded) - {"pixels"}:
        values, mask = padded[key]
        mask = torch.nn.functional.pad(mask, (0, 3))
        values = torch.nn.functional.pad(values, (0, 0, 0, 3))
        junk = values[:, :1] + 0.1 if values.is_floating_point() else values[:, :1]
        padded[key] = Tokens(torch.where(mask[..., None], values, junk), mask)
    longer = torch.nn.functional.pad(captions, (0, 2, 0, 1))
    assert_close(model.log_probs(model.encode(padded), longer), torch.cat(alone), atol=1e-5, rtol=0)

    vocabulary = Vocabulary([str(number) for number in range(12)])
    singly = [
        caption_batch([model], [collate([i])], vocabulary, DecodeSettings(beam=3), 6)[0]
        for i in images
    ]
    assert caption_batch([model], [padded], vocabulary, DecodeSettings(beam=3), 6) == singly


def test_every_trainable_parameter_gets_a_gradient(name, changes):
    model, names = tiny.build(name, len(VOCABULARY), **changes)
    per_caption = {"caption_graphs": tiny.caption_graphs}
    text = TrainingText([[sentence] for sentence in SENTENCES], VOCABULARY, 8, per_caption)
    images, reached = tiny.images(names, 8), set()
    for phase_name, phase in recipe_settings(tiny.MODELS.entry(name))[0].phases.items():
        objective = objective_for(phase_name, phase, text)
        items = objective.batches(np.random.default_rng(0))[0]
        model.zero_grad()
        loss, _ = objective(model, collate([images[item.image] for item in items]), items, 0.0)
        loss.backward()
        moved = {n for n, w in model.named_parameters() if w.grad is not None and w.grad.any()}
        assert moved, f"{phase_name} trains nothing"
        reached |= moved
    assert reached == {n for n, weight in model.named_parameters() if weight.requires_grad}


@pytest.mark.long
def test_overfits_eight_images(name, changes):
    model, names = tiny.build(name, len(VOCABULARY), **changes)
    captions = torch.from_numpy(pad_rows([VOCABULARY.encode(s, 8) for s in SENTENCES]))[:, None]
    batch = Batch(tiny.inputs(names, 8), captions)
    optimizer = torch.optim.Adam(
        model.parameters(), 1e-2 if hasattr(model, "advance") else 3e-3, fused=True
    )
    for _ in range(300):
        optimizer.zero_grad()
        terms = model.train().loss(batch, "xe", 0.0)
        if max(terms.values()) < 0.08:
            break
        sum(terms.values()).backward()
        optimizer.step()
    assert (
        caption_batch([model], [batch.inputs], VOCABULARY, DecodeSettings(beam=3), 8) == SENTENCES
    )


def test_trains_and_decodes_under_bf16_autocast(name, changes):
    """The precision that CUDA uses, as far as a CPU can show it."""
    model, names = tiny.build(name, **changes)
    batch = Batch(tiny.inputs(names, 3), random_captions(3, 2))
    exact = model.loss(batch, "xe", 0.0)["xe"]
    with torch.autocast("cpu", torch.bfloat16):
        rough = model.loss(batch, "xe", 0.0)["xe"]
        memory = model.encode(batch.inputs)
        log_probs, _ = model.step(memory, model.init_state(memory), torch.full((3, 1), START))
    rough.backward()
    assert rough.dtype == log_probs.dtype == torch.float32
    assert rough.item() == pytest.approx(exact.item(), abs=0.05)


@torch.no_grad()
def test_the_losses_of_a_batchs_parts_add_up_by_their_words(name, changes):
    """Gradient accumulation and several GPUs rely on it."""
    model, names = tiny.build(name, **changes)
    images, captions = tiny.images(names, 5), random_captions(5, 2)

    def totals(part):
        terms = model.loss(Batch(collate(images[part]), captions[part], smoothing=0.1), "xe", 0.0)
        return torch.stack(list(terms.values())) * (captions[part] != PAD).sum()

    assert_close(totals(slice(2)) + totals(slice(2, 5)), totals(slice(5)))
