"""Each recipe computes what its original code computes, given the same weights."""

import json
from typing import NamedTuple

import pytest
import torch
from bench.zoo.gcn_lstm import OneGraph
from bench.zoo.ort import geometry
from safetensors.torch import load_file

from bench.authors.files import Numbering
from bench.authors.keys import Theirs, keys_of, recognise
from bench.data.vocabulary import END, PAD, UNKNOWN
from bench.decoding.beam import best_captions
from bench.decoding.policy import Policy
from bench.layers import Context, Tokens
from bench.layers.registry import build_model, model_settings
from tests.helpers.tiny import MODELS

# Luo's layer norm adds its epsilon to the deviation, and ours to the variance.
TOLERANCES = dict.fromkeys(["aoanet", "transformer", "ort"], 1e-3)
MODEL_OF = {"att2in2": "att2in", "show_tell": "lstm"}
FIXTURES = ["updown", "att2in", "att2in2", "show_tell", "aoanet", "transformer", "ort", "m2"]
FIXTURES += ["xtransformer", "gcn_lstm", "lstm_a"]


class Original(NamedTuple):
    tensors: dict
    numbering: Numbering
    model: torch.nn.Module
    inputs: dict


def original(real_data, name, **changes):
    """Our model at its recipe, with the fixture's sizes and weights."""
    tensors = load_file(real_data / f"parity/{name}.safetensors")
    tokens = json.loads((real_data / f"parity/{name}.json").read_text())["tokens"]
    words = [f"w{number}" for number in range(tokens["size"])]
    numbering = Numbering(words, tokens["pad"], tokens["bos"], tokens["eos"], tokens["unk"])
    state = {k.removeprefix("state/"): v.float() for k, v in tensors.items() if "state/" in k}
    theirs = Theirs(state)

    entry = MODELS.entry(recognise(theirs))
    assert entry.name == MODEL_OF.get(name, name)
    keys = keys_of(entry.name)
    sizes = keys.sizes(theirs)
    widths = {"regions": sizes.pop("width"), "attributes": 10, "relations": 6}
    recipe = entry.recipe["model"]
    heads = {"heads": 2} if "heads" in recipe else {}
    # What is no size must be the recipe's own, or this would not test the recipe.
    free = ("features", "rectified_inputs")
    own = {k: v for k, v in recipe.items() if isinstance(v, bool | float) and k not in free}
    settings = model_settings(entry, recipe | heads | sizes | own | changes)
    context = Context(len(numbering.vocabulary), widths)
    if name == "gcn_lstm":
        model = OneGraph(settings, context, semantic=True)
    else:
        model = build_model(entry, settings, context)
    numbering.load(model, keys, theirs)
    return Original(tensors, numbering, model.eval(), inputs_of(tensors))


def inputs_of(tensors):
    mask = tensors["input/mask"]
    inputs = {"regions": Tokens(tensors["input/features"], mask)}
    if "input/boxes" in tensors:
        inputs["boxes"] = Tokens(tensors["input/boxes"], mask)
    if "input/attributes" in tensors:
        inputs["attributes"] = Tokens(tensors["input/attributes"][:, None], mask[:, :1])
    if "input/relations" in tensors:
        labels = tensors["input/relations"].long()
        subjects, objects = torch.meshgrid(*[torch.arange(mask.shape[1])] * 2, indexing="ij")
        rows = torch.stack(torch.broadcast_tensors(subjects, labels, objects), -1).flatten(1, 2)
        inputs["relations"] = Tokens(rows, labels.flatten(1) > 0)
    return inputs


def in_our_numbers(theirs, numbering):
    ours = {row: number for number, row in enumerate(numbering.rows)}
    ours |= {numbering.end: END, -1: PAD}
    return theirs.long().clone().apply_(ours.get)


def largest_difference(found):
    tensors, numbering, model, inputs = found
    targets = tensors["input/targets"]
    with torch.no_grad():
        ours = model.log_probs(model.encode(inputs), in_our_numbers(targets, numbering))
    columns = in_our_numbers(torch.arange(len(numbering.words)), numbering)
    return (ours[:, columns] - tensors["output/log_probs"][targets >= 0]).abs().max().item()


@pytest.mark.parametrize("name", FIXTURES)
def test_log_probabilities_equal_the_originals(real_data, name):
    difference = largest_difference(original(real_data, name))
    print(f"{name}: {difference:.0e}")
    assert difference < TOLERANCES.get(name, 1e-4)


@pytest.mark.parametrize("name", [name for name in FIXTURES if name != "show_tell"])
def test_finished_beams_equal_the_originals(real_data, name):
    tensors, numbering, model, inputs = original(real_data, name)
    expected = in_our_numbers(tensors["output/beam3"], numbering).tolist()
    found = best_captions(Policy.encoding([model], [inputs]), 3, 10).tolist()
    pairs = [pair for pair in zip(found, expected, strict=True) if END in pair[1]]
    assert pairs
    for ours, theirs in pairs:
        assert UNKNOWN not in theirs
        assert [word for word in ours if word] == [word for word in theirs if word]


@pytest.mark.parametrize(
    ("name", "old"),
    [
        ("lstm_a", {"rectified_words": False}),
        ("ort", {"box_offset": 0.0}),
        ("m2", {"plain_embeddings": False}),
    ],
)
def test_a_setting_at_its_default_is_not_the_original(real_data, name, old):
    assert largest_difference(original(real_data, name, **old)) > 0.01


def test_orts_geometry_is_the_authors(real_data):
    tensors = load_file(real_data / "parity/ort.safetensors")
    found = geometry(tensors["input/boxes"], 1.0)
    assert torch.allclose(found[0], tensors["output/box_embedding"][0], atol=2e-4)


def test_a_padded_m2_sees_rows_of_zeros_as_regions_whatever_its_batch(real_data):
    """The authors' loader pads each image to 50 rows, and their encoder's mask finds none."""
    tensors, numbering, padding, inputs = original(real_data, "m2", padded_regions=9)
    plain = original(real_data, "m2").model
    values, mask = inputs["regions"]
    zeros = torch.nn.functional.pad(values * mask[..., None], (0, 0, 0, 9 - mask.shape[1]))
    as_loaded = {"regions": Tokens(zeros, torch.ones(zeros.shape[:2], dtype=torch.bool))}

    captions = in_our_numbers(tensors["input/targets"], numbering)
    with torch.no_grad():
        expected = plain.log_probs(plain.encode(as_loaded), captions)
        assert torch.allclose(
            padding.log_probs(padding.encode(inputs), captions), expected, atol=1e-5
        )
        assert (plain.log_probs(plain.encode(inputs), captions) - expected).abs().max() > 0.01


@torch.no_grad()
def test_orts_extra_skip_adds_the_attentions_input_before_its_projection(real_data):
    _, _, skipping, inputs = original(real_data, "ort", extra_skip=True)
    plain = original(real_data, "ort").model
    without = plain.encode(inputs)[0].keys
    given = []
    for layer in plain.encoder.layers:
        layer.attention.register_forward_pre_hook(lambda _, arguments: given.append(arguments[0]))
        layer.attention.output.register_forward_pre_hook(lambda _, heads: heads[0] + given[-1])
    found = skipping.encode(inputs)[0].keys
    assert torch.allclose(found, plain.encode(inputs)[0].keys, atol=1e-5)
    assert (found - without).abs().max() > 0.01
