"""What equal log-probabilities cannot show of a recipe: its dropout and initial weights."""

from math import sqrt

import pytest
import torch

from bench import layers
from bench.config.settings import VitSettings
from bench.features.vit import Vit
from bench.workspace.code import model_code
from bench.workspace.models import BUILT_IN
from tests.helpers import tiny

EQUAL_TO_AN_ORIGINAL = {"updown", "att2in", "lstm", "aoanet", "transformer", "ort", "m2"}
EQUAL_TO_AN_ORIGINAL |= {"xtransformer", "gcn_lstm", "lstm_a"}


def test_only_the_models_with_a_test_of_parity_are_called_equal(bench):
    standing = {model["name"]: model["standing"] for model in bench("models", "--json").json}
    assert all(standing.values())
    assert {name for name, text in standing.items() if "Equal" in text} == EQUAL_TO_AN_ORIGINAL


@pytest.mark.parametrize("name", ["transformer", "ort", "m2"])
def test_each_projection_starts_at_xaviers_values(name):
    def largest(**changes):
        layer = tiny.build(name, **changes)[0].decoder.layers[0]
        return layer.words.query_key_value.weight.abs().max().item()

    # The three projections are one layer here, but each has the fan of a square matrix.
    dim = tiny.SMALL["decoder_dim"]
    assert largest() == pytest.approx(sqrt(6 / (dim + dim)), rel=0.01)
    assert largest(xavier=False) == pytest.approx(1 / sqrt(dim), rel=0.01)


def test_attention_weights_are_dropped_only_in_training():
    model, names = tiny.build("transformer", attention_dropout=0.5)
    inputs = tiny.inputs(names, 4)
    captions = torch.full((4, 1, 3), 5)

    def twice():
        return [model.log_probs(model.encode(inputs), captions) for _ in range(2)]

    assert torch.equal(*twice())
    model.train()
    assert not torch.equal(*twice())


def test_a_trained_vit_may_have_dropout_and_a_frozen_one_keeps_its_key():
    def vit(**changes):
        return Vit(VitSettings(pretrain="scratch", resolution=32, **changes))

    assert tiny.MODELS.entry("cptr").recipe["vit"]["dropout"] == 0
    assert vit(frozen=True, dropout=0.1).identity() == vit(frozen=True).identity()
    assert vit(dropout=0.1).identity() != vit().identity()

    pixels = torch.randint(256, (1, 3, 32, 32), dtype=torch.uint8)
    encoder = vit(dropout=0.1).build(pretrained=False)
    assert not torch.equal(encoder.train()(pixels), encoder(pixels))
    assert torch.equal(encoder.eval()(pixels), encoder(pixels))


@pytest.mark.parametrize(
    "name", ["lstm", "lstm_a", "att2in", "updown", "lbpf", "gcn_lstm", "sgae", "aoanet"]
)
def test_words_may_be_narrower_than_the_decoder(name):
    model, names = tiny.build(name, word_dim=6)
    captions = torch.full((2, 1, 3), 5)
    log_probs = model.log_probs(model.encode(tiny.inputs(names, 2)), captions)

    assert {weight.shape for weight in model.parameters()} >= {(12, 6)}
    assert log_probs.exp().sum(-1).flatten().tolist() == pytest.approx([1] * 6, abs=1e-5)


def test_the_built_in_models_import_only_what_a_users_model_is_offered():
    offered = {"bench.UserError", *(f"bench.layers.{name}" for name in layers.__all__)}
    files = [file for file in BUILT_IN.glob("*.py") if not file.stem.endswith("_keys")]
    assert len(files) >= len(tiny.MODELS.entries)
    assert {file.name: model_code(file).ours - offered for file in files} == {
        file.name: set() for file in files
    }
