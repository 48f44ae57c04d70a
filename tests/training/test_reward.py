import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.cider.cider_scorer import CiderScorer

from bench.data.vocabulary import END, SPECIAL, Vocabulary, pad_rows, stack_padded
from bench.training.reward import CiderReward

VOCABULARY = Vocabulary([*SPECIAL, "a", "dog", "cat", "with"])
REFERENCE = st.lists(st.sampled_from(["a", "dog", "cat", "with", "rare", "rarer"]), min_size=1)
CANDIDATE = st.lists(st.sampled_from(["a", "dog", "cat", "with"]), max_size=9).map(" ".join)
IMAGE = st.tuples(
    st.lists(REFERENCE.map(" ".join), min_size=1, max_size=7), st.tuples(CANDIDATE, CANDIDATE)
)


def spelled(numbers):
    return " ".join(VOCABULARY.words[number] for number in numbers)


def ended(references):
    return [f"{text} {SPECIAL[END]}" for text in references]


@given(st.lists(IMAGE, min_size=1, max_size=6))
def test_reward_equals_pycocoevalcap(images):
    references = [texts for texts, _ in images]
    candidates = [[VOCABULARY.encode(text, 8) for text in pair] for _, pair in images]
    ours = CiderReward(references, VOCABULARY)(
        range(len(images)), stack_padded([pad_rows(pair) for pair in candidates])
    )
    for k in range(2):
        _, theirs = Cider().compute_score(
            dict(enumerate(map(ended, references))),
            {image: [spelled(pair[k])] for image, pair in enumerate(candidates)},
        )
        np.testing.assert_allclose(ours[:, k], theirs, atol=1e-9)


def test_reward_on_real_captions_uses_all_training_images_as_documents(real_data):
    lines = (real_data / "flickr8k/Flickr8k.token.txt").read_text().lower().splitlines()[:3000]
    texts = [line.split("\t")[1] for line in lines]
    references = [texts[start : start + 4] for start in range(0, len(texts), 5)]
    vocabulary = Vocabulary.from_captions(texts[4::5], 1)
    candidates = [vocabulary.encode(text, 20) for text in texts[4::5]]
    scorer = CiderScorer()
    for numbers, group in zip(candidates, references, strict=True):
        scorer += (" ".join(vocabulary.words[n] for n in numbers), ended(group))
    batch = [599, 3, 250, 3, 77]
    ours = CiderReward(references, vocabulary)(
        batch, pad_rows([candidates[i] for i in batch])[:, None]
    )
    assert ours.min() > 0
    assert ours[:, 0] == pytest.approx(scorer.compute_score()[1][batch], abs=1e-9)


def test_stopping_in_mid_sentence_costs_reward():
    reward = CiderReward([["a dog with a cat", "a dog"], ["cat"], ["cat with"]], VOCABULARY)
    captions = pad_rows([VOCABULARY.encode(t, 9) for t in ("a dog with a cat", "a dog with a")])
    whole, cut = reward([0], captions[None])[0]
    assert whole > 1.3 * cut
