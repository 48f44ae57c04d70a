from collections import Counter
from itertools import product

import pytest
import torch
from torch.testing import assert_close

from bench.data.vocabulary import END, NEVER_EMITTED, PAD, UNKNOWN, pad_rows
from bench.decoding.beam import Beams, beam_search, best_captions
from bench.decoding.policy import Policy
from bench.decoding.sampling import emittable, sample
from bench.errors import UserError
from bench.layers import Packing
from bench.layers.kernels import Linear
from benchmarks.beam import Shape, both_searches
from tests.helpers import tiny

WORDS, LENGTH, IMAGES = (4, 5, 6), 4, 3
EVERY_CAPTION = [(*words, END) for n in range(LENGTH) for words in product(WORDS, repeat=n)]
EVERY_CAPTION += product(WORDS, repeat=LENGTH)

pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


def make_policy(*seeds, end_bias=-2.0):
    models = []
    for seed in seeds:
        model, names = tiny.build("fpdt", vocabulary=7, seed=seed)
        model.decoder.predict.weight *= 5
        model.decoder.predict.bias[END] += end_bias
        models.append(model)
    return Policy.encoding(models, [tiny.inputs(names, IMAGES)] * len(models))


def exhaustive(policy, transform=lambda log_probs: log_probs):
    """[images, captions]: the log-probability of every possible caption, by teacher forcing."""
    captions = torch.from_numpy(pad_rows(EVERY_CAPTION)).expand(IMAGES, -1, -1)
    each = [model.log_probs(memory, captions).exp() for model, memory in policy.members]
    log_probs = transform(torch.stack(each).mean(0).log())
    chosen = log_probs.gather(1, captions[captions != PAD][:, None])
    return Packing(captions != PAD).pad(chosen).sum((2, 3))


def unpadded(caption):
    return tuple(caption[caption != PAD].tolist())


@pytest.mark.parametrize("seeds", [(0,), (1,), (2,), (0, 1, 2)])
def test_a_wide_beam_equals_exhaustive_search(seeds):
    policy = make_policy(*seeds)
    scores, order = exhaustive(policy).sort(descending=True)
    beams = beam_search(policy, len(EVERY_CAPTION), LENGTH)
    assert_close(beams.scores, scores, atol=1e-4, rtol=0)
    best = best_captions(policy, len(EVERY_CAPTION) + 9, LENGTH)
    for image in range(IMAGES):
        ranked = [EVERY_CAPTION[index] for index in order[image]]
        assert [unpadded(caption) for caption in beams.captions[image, :20]] == ranked[:20]
        assert unpadded(best[image]) == next(caption for caption in ranked if END in caption)


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_a_narrow_beam_equals_a_slow_one(width, seed):
    policy = make_policy(seed)
    ((model, memory),) = policy.members

    def score(image, caption):
        log_probs = model.log_probs(memory, torch.tensor(caption).expand(IMAGES, 1, -1))
        return log_probs.view(IMAGES, len(caption), -1)[image, range(len(caption)), caption].sum()

    found = beam_search(policy, width, LENGTH)
    for image in range(IMAGES):
        beams = [()]
        for _ in range(LENGTH):
            grown = [(*b, word) for b in beams if END not in b for word in (END, *WORDS)]
            candidates = grown + [b for b in beams if END in b]
            beams = sorted(candidates, key=lambda b: -score(image, b))[:width]
        assert [unpadded(caption) for caption in found.captions[image]] == beams
        assert unpadded(best_captions(policy, width, LENGTH)[image]) == unpadded(
            found.best()[image]
        )


def test_without_a_finished_beam_the_best_unfinished_one_wins():
    policy = make_policy(0, end_bias=-100)
    best = best_captions(policy, 3, LENGTH)
    assert best.shape == (IMAGES, LENGTH)
    assert torch.equal(best, beam_search(policy, 3, LENGTH).captions[:, 0])
    assert set(best.flatten().tolist()) <= set(WORDS)


def test_a_finished_beam_beats_a_likelier_unfinished_one():
    beams = Beams(torch.tensor([[[4, 5], [4, END]]]), torch.tensor([[-1.0, -2.0]]))
    assert beams.best().tolist() == [[4, END]]


def test_the_unknown_word_is_never_emitted():
    policy = make_policy(0)
    policy.members[0][0].decoder.predict.bias[list(NEVER_EMITTED)] += 30
    for captions in (beam_search(policy, 3, LENGTH).captions, sample(policy, 20, LENGTH)):
        assert UNKNOWN not in captions
        assert {unpadded(caption) for caption in captions.flatten(0, 1)} <= set(EVERY_CAPTION)


def test_samples_follow_the_models_distribution():
    policy, count = make_policy(0, 1), 4000
    expected = exhaustive(policy, emittable).exp()
    assert_close(expected.sum(1), torch.ones(IMAGES))
    torch.manual_seed(0)
    for captions, probabilities in zip(sample(policy, count, LENGTH), expected, strict=True):
        seen = Counter(map(unpadded, captions))
        shares = torch.tensor([seen[caption] / count for caption in EVERY_CAPTION])
        deviation = (probabilities * (1 - probabilities) / count).sqrt()
        assert ((shares - probabilities).abs() <= 4 * deviation + 1e-3).all()


@pytest.mark.parametrize("name", tiny.MODELS.entries)
@pytest.mark.parametrize("only_best", [False, True])
def test_images_that_leave_the_batch_keep_their_captions(name, only_best, monkeypatch):
    model, names = tiny.build(name)
    inputs, step, sizes = tiny.inputs(names, 8), model.step, []

    def ending(memory, state, words):
        """Each image ends at a length of its own, which its state carries."""
        sizes.append(len(words))
        *own, left = state
        log_probs, own = step(memory, own, words)
        log_probs = log_probs - 50.0 * (left <= 0)[..., None]
        log_probs[..., END] = torch.where(left > 0, -50.0, 0.0)
        return log_probs, [*own, left - 1]

    start = model.init_state
    model.step = ending
    model.init_state = lambda memory: [*start(memory), torch.tensor([[3, 1, 6, 1, 2, 5, 1, 4]]).T]
    found = beam_search(Policy.encoding([model], [inputs]), 3, 8, only_best)
    assert sorted(set(sizes)) == [1, 2, 3, 5, 8]
    monkeypatch.setattr("bench.decoding.beam._SHRINK_AT", 0)
    expected = beam_search(Policy.encoding([model], [inputs]), 3, 8, only_best)
    assert torch.equal(found.best(), expected.best())
    assert only_best or torch.equal(found.captions, expected.captions)
    assert_close(found.scores[:, 0], expected.scores[:, 0])


@pytest.mark.parametrize("memory", [[torch.zeros(IMAGES + 1, 2)], {"a": object()}])
def test_a_memory_that_cannot_be_cut_by_image_is_refused(memory):
    model, names = tiny.build("fpdt")
    with pytest.raises(UserError, match="start with the number of images"):
        Policy([(model, memory)], tiny.inputs(names, IMAGES))


def test_beam_search_equals_that_of_transformers():
    ours, theirs = both_searches(Shape(7, 2, 128, 4, torch.nn.GELU, vocabulary=200))
    assert torch.equal(ours(0), theirs(0))


@pytest.mark.parametrize("shape", [(1, 1024), (5, 3, 1024), (100, 1024)])
def test_the_decoding_kernel_is_a_linear_map(shape):
    layer, x = Linear(1024, 512), torch.randn(shape[::-1]).permute(*range(len(shape))[::-1])
    assert_close(layer(x), x @ layer.weight.T + layer.bias, atol=1e-5, rtol=1e-5)
