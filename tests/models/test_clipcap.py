"""Subwords, and the model with a pretrained decoder."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch.testing import assert_close

from bench.data.tokenizer import tokenize
from bench.data.vocabulary import END, PAD, START, pad_rows
from bench.errors import UserError
from bench.features.hub import hub_file
from bench.features.subwords import PretrainedDecoder, Subwords
from bench.training.reward import MixedReward
from tests.helpers import tiny
from tests.helpers.training import REFERENCES, TEXT, scst

GPT2 = "distilbert/distilgpt2"
AWKWARD = ["a man 's t-shirt is n't red", "2 zebras and 1,000 wildebeest at 3:30", "a café"]


@pytest.fixture(scope="module")
def subwords():
    return Subwords(GPT2)


def test_captions_survive_the_subwords(subwords):
    for caption in AWKWARD:
        numbers = subwords.encode(caption, 50)
        assert numbers[-1] == END
        assert subwords.tokenized(subwords.decode([*numbers, PAD])) == caption
    assert len(subwords.encode(AWKWARD[1], 50)) > len(AWKWARD[1].split()) + 1


def test_without_java_a_caption_splits_as_the_ptb_tokenizer_has_it(subwords):
    written = ["A man's T-shirt isn't red.", 'Two dogs, a cat; and "Bob"!', "It is 3.5 m & 10/12"]
    assert [subwords.tokenized(text) for text in written] == tokenize(written)


@pytest.mark.parametrize("reward_end", [True, False])
def test_subwords_get_the_reward_of_their_words(subwords, reward_end):
    said = ["a red circle", "the square is red", "one blue circle here", "a", "", "green square"]
    phase = scst("greedy", reward_end=reward_end)

    def rewards(vocabulary):
        captions = pad_rows([vocabulary.encode(text, 9) for text in said]).reshape(3, 2, -1)
        return MixedReward(phase, REFERENCES, vocabulary)([0, 2, 5], captions)

    assert rewards(subwords).max() > 1
    np.testing.assert_allclose(rewards(subwords), rewards(TEXT.vocabulary))


def test_a_folder_without_a_tokenizer_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"has no tokenizer\.json"):
        Subwords(str(tmp_path))
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(UserError, match="is no tokenizer"):
        Subwords(str(tmp_path))


@pytest.mark.long
@torch.no_grad()
def test_the_real_gpt2_predicts_what_transformers_does(subwords):
    decoder = PretrainedDecoder(GPT2).build(subwords)
    model, names = tiny.build("clipcap", len(subwords), frozen=True, decoder=decoder)
    inputs = tiny.inputs(names, 1)
    caption = torch.tensor([subwords.encode(AWKWARD[0], 50)])
    ours = model.log_probs(model.encode(inputs), caption[None])

    ids = decoder.ids[torch.tensor([[START, *caption[0]]])]
    embedded = torch.cat([model.prefix(inputs), decoder.network.transformer.wte(ids[:, :-1])], 1)
    theirs = decoder.network(inputs_embeds=embedded).logits[0, -len(ours) :].log_softmax(-1)
    assert_close(ours.gather(1, caption.T), theirs.gather(1, ids[:, 1:].T), atol=1e-3, rtol=0)
    assert not any(name.startswith("decoder") for name in model.state_dict())


@pytest.mark.long
def test_a_run_names_its_decoder_by_checksum_and_does_not_copy_it(workspace, bench):
    folder = workspace / "gpt2"
    network = tiny.gpt2(50257)
    network.config.eos_token_id = 50256
    network.save_pretrained(folder)
    shutil.copy(hub_file(GPT2, "tokenizer.json"), folder)
    typed = ["pretrain=scratch", "resolution=48", "vocabulary.tokenizer=gpt2", "stage=scst"]
    typed += ["xe.epochs=1", "scst.samples=2", "data.train_images=4"]
    command = ["train", "clipcap", *(f"--set={each}" for each in typed), "--json"]
    run = bench(*command).json["run"]
    for path in workspace.glob(".store/checkpoints/*/weights.safetensors"):
        assert {name.split(".")[0] for name in load_file(path)} == {
            "constant",
            "project",
            "mapping",
        }
        assert (
            "language_model" in json.loads(path.with_name("checkpoint.json").read_text())["sources"]
        )
    assert bench("evaluate", run, "--set=decode.beam=2").status == 0

    shutil.copytree(folder, workspace / "moved")
    assert bench(*(each.replace("=gpt2", "=moved") for each in command)).json["run"] == run
    tiny.gpt2(50257).save_pretrained(folder)
    refused = bench("evaluate", run, "--set=decode.beam=3")
    assert (refused.status, "only their checksum" in refused.err) == (2, True)


@pytest.mark.long
def test_any_model_takes_a_folders_subwords_and_says_whole_words(workspace, bench):
    (manifest,) = workspace.glob(".store/data/*/manifest.json")
    images = json.loads(manifest.read_text())["images"]
    words = {word for image in images for text in image["references"] for word in text.split()}
    pieces = {word[:3] for word in words} | {f"##{word[3:]}" for word in words if word[3:]}
    numbers = {piece: number for number, piece in enumerate(["[UNK]", *sorted(pieces)])}
    tokenizer = Tokenizer(models.WordPiece(numbers))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Whitespace(), decoders.WordPiece()
    (workspace / "pieces").mkdir()
    tokenizer.save(str(workspace / "pieces/tokenizer.json"))

    typed = ["vocabulary.tokenizer=pieces", "vocabulary.max_words=24", "xe.epochs=10"]
    scores = bench("train", "fpdt", *(f"--set={each}" for each in typed), "--json").json["scores"]
    assert scores["val"]["BLEU-1"] > 30
    (path, *_) = workspace.glob(".store/predictions/*/predictions.json")
    said = set(" ".join(json.loads(path.read_text())["captions"].values()).split())
    assert any(len(word) > 3 for word in said & words)
