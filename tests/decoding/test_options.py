"""The options of decoding, against transformers' `generate` on the very same GPT-2."""

import pytest
import torch
from torch.testing import assert_close
from transformers import TopPLogitsWarper

from bench.config.settings import DecodeSettings
from bench.data.vocabulary import END, NEVER_EMITTED, PAD, START, Vocabulary
from bench.decoding.beam import best_captions
from bench.decoding.captioning import Member, caption_batch, caption_rows
from bench.decoding.policy import Policy
from bench.decoding.rules import NO_RULES, Rules
from bench.decoding.sampling import _nucleus, emittable, sample_seeded
from bench.features.inputs import InputReader
from bench.layers import LanguageModel
from tests.helpers import tiny

SIZE, IMAGES, LONGEST = 10, 24, 9
WORDS = Vocabulary([str(number) for number in range(SIZE)])


@pytest.fixture(scope="module")
def clipcap():
    """Its word numbers are GPT-2's own, so that both searches choose from one distribution."""
    torch.manual_seed(1)
    decoder = LanguageModel(tiny.gpt2(SIZE, width=32), range(4, SIZE))
    decoder.ids[:] = torch.arange(SIZE)
    decoder.offsets.zero_()
    model, names = tiny.build("clipcap", SIZE, frozen=True, decoder=decoder)
    return model.requires_grad_(False), tiny.inputs(names, IMAGES)


def words_of(captions):
    return [[word for word in row if word != PAD] for row in captions.tolist()]


@pytest.mark.parametrize(
    ("beam", "penalty", "rules"),
    [
        (3, 1.0, NO_RULES),
        (2, 2.0, NO_RULES),
        (4, -0.5, NO_RULES),
        (1, 0.0, Rules(no_repeat_ngram=1)),
        (1, 0.0, Rules(no_repeat_ngram=2)),
        (3, 0.7, Rules(no_repeat_ngram=2)),
        (3, 0.3, Rules(min_words=5, no_repeat_ngram=3)),
    ],
)
def test_it_equals_transformers_generate(clipcap, beam, penalty, rules):
    model, inputs = clipcap
    start = model.decoder.embed(torch.full((IMAGES, 1), START))
    options = {"length_penalty": penalty, "early_stopping": "never"} if beam > 1 else {}
    theirs = model.decoder.network.generate(
        inputs_embeds=torch.cat([model.prefix(inputs), start], 1),
        attention_mask=torch.ones(IMAGES, len(model.constant) + 1, dtype=torch.long),
        num_beams=beam,
        max_new_tokens=LONGEST,
        min_new_tokens=rules.min_words,
        no_repeat_ngram_size=rules.no_repeat_ngram,
        suppress_tokens=list(NEVER_EMITTED),
        eos_token_id=END,
        pad_token_id=PAD,
        **options,
    )
    theirs = [row[: row.index(END) + 1] if END in row else row for row in words_of(theirs)]
    policy = Policy.encoding([model], [inputs])
    assert words_of(best_captions(policy, beam, LONGEST, rules, penalty)) == theirs
    assert words_of(best_captions(policy, beam, LONGEST)) != theirs


@pytest.mark.parametrize("name", tiny.MODELS.entries)
@pytest.mark.parametrize("how", [{}, {"length_penalty": 1.0}, {"temperature": 2.0, "top_p": 0.9}])
def test_every_models_ensemble_keeps_to_the_rules(name, how):
    (first, names), (second, _) = (tiny.build(name, SIZE, seed=seed) for seed in (0, 1))
    decode = DecodeSettings(beam=2, min_words=3, max_words=5, no_repeat_ngram=1, **how)
    inputs = [tiny.inputs(names, 3)] * 2
    for caption in caption_batch([first, second], inputs, WORDS, decode, 20, seeds=range(3)):
        assert 3 <= len(set(caption.split())) == len(caption.split()) <= 5


def test_a_sample_ends_when_the_rules_leave_no_word(clipcap):
    model, inputs = clipcap
    decode = DecodeSettings(beam=1, min_words=9, no_repeat_ngram=1, temperature=1.0)
    captions = caption_batch([model], [inputs], WORDS, decode, 12, seeds=range(IMAGES))
    assert {" ".join(sorted(caption.split())) for caption in captions} == {"4 5 6 7 8 9"}


def test_the_nucleus_is_that_of_transformers():
    logits = 2 * torch.randn(50, 30, generator=torch.Generator().manual_seed(0))
    kept = TopPLogitsWarper(0.8)(None, logits).isfinite()
    assert torch.equal(_nucleus(logits.softmax(-1), 0.8) > 0, kept)


def test_first_words_come_as_often_as_the_temperature_says(clipcap):
    model, inputs = clipcap
    policy = Policy.encoding([model], [inputs]).only(torch.zeros(4000, dtype=torch.long))
    drawn = sample_seeded(policy, 1, range(4000), NO_RULES, 2.0, 1.0)[:, 0]
    log_probs, _ = policy.step(policy.init_states(), policy.first_words)
    expected = emittable(log_probs[0, 0] / 2).exp()
    assert_close(drawn.bincount(minlength=SIZE) / 4000, expected, atol=0.025, rtol=0)


def test_draws_depend_on_both_seeds_and_not_on_the_batches(clipcap):
    images = tiny.images(["patches"], 7)
    members = [Member(clipcap[0], InputReader({"patches": lambda row: images[row]["patches"]}))]

    def captions(run_seed=0, **changes):
        decode = DecodeSettings(beam=1, temperature=1.0, **changes)
        return caption_rows(members, range(7), WORDS, decode, LONGEST, seed=run_seed)[0]

    assert captions() == captions(batch_images=2)
    assert captions(seed=1) != captions() != captions(run_seed=1)


@pytest.mark.long
def test_a_sweep_over_them_trains_once_and_signs_each_score(workspace, bench):
    typed = ["--set=decode.beam=2", "--set=decode.no_repeat_ngram=2", "--model=fpdt", "--json"]
    done = bench("ablate", "--grid=decode.length_penalty=0,1.5", *typed)
    assert done.err.count("xe epoch 1:") == 1
    assert [row["signatures"][0].split("images:6|")[1] for row in done.json] == [
        "beam:2|no-repeat:2|eos:xe",
        "beam:2|length-penalty:1.5|no-repeat:2|eos:xe",
    ]
    sampled = bench("evaluate", done.json[0]["run"], "--set=decode.top_p=0.9", "--json").json
    assert sampled["signature"].endswith("|sampled|top-p:0.9|no-repeat:2|eos:xe")
    assert "nothing is sampled" in bench("ablate", "--grid=decode.seed=0,1").err
