"""What makes each baseline itself. A plain Transformer or LSTM would fail each of these."""

import itertools
from math import log, sqrt

import pytest
import torch
from bench.zoo.region_graphs import COVERS, FIRST_DIRECTION, INSIDE, OVERLAPS, spatial_graph
from torch.testing import assert_close

from bench.data.vocabulary import PAD, START
from bench.experiment.describing import describe_model
from bench.layers import Batch, Lstm, Packing, Tokens
from tests.helpers import tiny
from tests.helpers.training import random_captions

CAPTIONS = random_captions(4, 2)


def built(name, **changes):
    model, names = tiny.build(name, **changes)
    return model, dict(tiny.inputs(names, 4))


def predictions(model, inputs):
    return model.log_probs(model.encode(inputs), CAPTIONS)


def changed(inputs, name, function):
    return inputs | {name: inputs[name]._replace(values=function(inputs[name].values))}


def differ(first, second):
    return (first - second).abs().max() > 1e-4


def calls(module):
    """The list that gets the arguments and the result of each call."""
    seen = []
    module.register_forward_hook(lambda _, arguments, result: seen.append((arguments, result)))
    return seen


def first_step(model, inputs):
    memory = model.encode(inputs)
    return model.step(memory, model.init_state(memory), torch.full((4, 1), START))


def moved(model, loss):
    model.zero_grad()
    loss.backward()
    weights = model.named_parameters()
    return {name.split(".")[0] for name, w in weights if w.grad is not None and w.grad.any()}


@pytest.mark.parametrize(
    ("name", "changes", "millions"),
    [
        ("m2", {}, 38.4),
        ("updown", {}, 52.1),
        ("ort", {}, 54.9),
        ("aoanet", {}, 85.6),
        ("lstm", {}, 12.9),
        ("att2in", {}, 15.8),
        ("att2in", {"rectified_inputs": True}, 14.5),
    ],
)
def test_sizes_are_those_of_the_reference_code(name, changes, millions, monkeypatch):
    for setting, value in changes.items():
        monkeypatch.setitem(tiny.MODELS.entry(name).recipe["model"], setting, value)
    found = describe_model(tiny.MODELS.entry(name)).parameters / 1e6
    assert found == pytest.approx(millions, abs=0.06)


def test_the_shared_cell_is_torchs_lstm():
    ours, theirs = Lstm(5, 4), torch.nn.LSTMCell(5, 4)
    ours.gates.weight.data = torch.cat([theirs.weight_ih, theirs.weight_hh], 1)
    ours.gates.bias.data = theirs.bias_ih + theirs.bias_hh
    x, state = torch.randn(3, 5), [torch.randn(3, 4), torch.randn(3, 4)]
    assert_close(tuple(ours([x], state)), theirs(x, state))


def test_scheduled_sampling_feeds_the_model_its_own_words_on_schedule():
    model, inputs = built("lstm", scheduled_sampling=0.25, sampling_every=2)
    model.predict.bias.data[11] = 100  # its own word is always this one
    memory, fed = model.encode(inputs), calls(model.lstm)
    for progress, chance in [(1.9, 0), (2, 0.05), (5, 0.1), (99, 0.25)]:
        fed.clear()
        model.unroll(memory, torch.full((4, 100, 11), 5), progress)
        own = torch.stack(
            [(words == model.embed[0].weight[11]).all(-1) for ((words,), _), _ in fed]
        )
        assert not own[0].any()
        assert own[1:].float().mean().item() == pytest.approx(chance, abs=0.02 if chance else 0)


def test_lstm_sees_only_the_pooled_image_and_only_before_the_first_word():
    model, inputs = built("lstm")
    pooled = changed(inputs, "grid", lambda grid: grid.mean(1, keepdim=True).expand_as(grid))
    assert_close(predictions(model, pooled), predictions(model, inputs))
    other = changed(inputs, "grid", torch.neg)
    assert differ(predictions(model, other), predictions(model, inputs))
    ours, theirs, words = model.encode(inputs), model.encode(other), torch.full((4, 1), 5)
    state = model.init_state(ours)
    assert_close(model.step(theirs, state, words)[0], model.step(ours, state, words)[0])


@pytest.mark.parametrize(
    ("variant", "first", "added"),
    [
        ("A2", ["image", "attributes"], None),
        ("A3", ["attributes", "image"], None),
        ("A4", ["attributes"], "image"),
        ("A5", ["image"], "attributes"),
    ],
)
def test_lstm_a_feeds_attributes_and_image_in_its_variants_order(variant, first, added):
    model, inputs = built("lstm_a", variant=variant)
    fed = calls(model.lstm)
    first_step(model, inputs)
    vectors = {
        "image": model.image(inputs["grid"].values.mean(1, keepdim=True)),
        "attributes": model.attributes(inputs["attributes"].values),
    }
    word = model.embed(torch.full((4, 1), START)) + vectors.get(added, 0)
    assert_close([arguments[0][0] for arguments, _ in fed], [*map(vectors.get, first), word])


def test_att2in_adds_the_image_to_the_maxout_candidate_and_to_no_gate():
    model, inputs = built("att2in")
    dim, grid = model.dim, inputs["grid"].values
    hidden, cell, word = torch.randn(3, 4, 1, dim)
    _, state = model.advance(model.encode(inputs), [hidden, cell], word)

    attention = model.attention
    weights = attention.score((attention.key(grid) + attention.query(hidden)).tanh()).softmax(1)
    sums = model.gates(torch.cat([word, hidden], -1))
    keep, forget, show = sums[..., : 3 * dim].sigmoid().chunk(3, -1)
    pair = sums[..., 3 * dim :] + model.to_cell((weights * grid).sum(1, keepdim=True))
    expected = forget * cell + keep * torch.max(pair[..., :dim], pair[..., dim:])
    assert_close(state, [show * expected.tanh(), expected])


def test_updown_steers_attention_with_one_lstm_and_speaks_with_the_other():
    model, inputs = built("updown")
    top, attention = calls(model.attention_lstm), calls(model.attentions[0])
    language, spoken = calls(model.language_lstm), calls(model.predict)
    memory = model.encode(inputs)
    model.log_probs(memory, torch.full((4, 1, 2), 5))
    steering = top[1][1][0]
    assert top[1][0][0][0] is language[0][1][0]  # the last language state comes back
    assert top[1][0][2] is memory.summary
    assert attention[1][0][0] is steering
    assert_close(language[1][0][0], [attention[1][1], steering])
    assert_close(spoken[0][0][0][1::2], language[1][1][0][:, 0])


def test_lbpf_looks_back_at_what_it_last_attended_to():
    model, inputs = built("lbpf")
    attention = calls(model.attentions[0])
    model.log_probs(model.encode(inputs), torch.full((4, 1, 2), 5))
    (_, attended), _, ((query, _), _), _ = attention  # two passes for each word
    assert_close(query[..., model.dim :], attended)


def test_lbpf_mixes_in_a_prediction_made_before_the_last_word_was_known():
    model, inputs = built("lbpf", forward_weight=0.4)
    memory = model.encode(inputs)
    captions = torch.tensor([[[5, 6, 2], [5, 7, 2]]] * 4)
    now, earlier, _ = (
        p.view(4, 2, 3, -1) for p in model.predictions(model.unroll(memory, captions))
    )
    assert differ(now[:, 0, 2], now[:, 1, 2])
    assert_close(earlier[:, 0, 2], earlier[:, 1, 2])
    mixed = model.log_probs(memory, captions).view(4, 2, 3, -1).exp()
    assert_close(mixed[:, :, 0], now[:, :, 0].exp())
    assert_close(mixed[:, :, 1:], (now.exp() + 0.4 * earlier.exp())[:, :, 1:] / 1.4)
    ahead = -earlier[:, :, 1:].gather(3, captions[:, :, 1:, None]).sum() / captions.numel()
    assert_close(model.loss(Batch(inputs, captions), "xe", 0.0)["ahead"], ahead)


def test_rfnets_branches_hear_each_other_from_the_second_step_on():
    model, inputs = built("rfnet", review_steps=3)
    cells = changed(inputs, "cnn1", lambda grid: 2 * grid - grid.mean(1, keepdim=True))
    ours, theirs = (model.encode(each).thoughts[0].values for each in (inputs, cells))
    assert_close(ours[:, 0], theirs[:, 0])  # the other CNN's mean, its first state, is the same
    assert differ(ours[:, 1], theirs[:, 1])
    assert [t.values.shape[1] for t in model.encode(inputs).thoughts] == [3, 3, 3]
    assert len({id(review.lstm.gates.weight) for review in model.stage_one}) == 6


def test_rfnets_auxiliary_loss_ranks_a_captions_common_words_above_the_others():
    model, inputs = built("rfnet", common_words=5)
    common, total = range(4, 9), 0
    for guess, thoughts in zip(model.guesses, model.encode(inputs).thoughts, strict=True):
        for scores, captions in zip(guess(thoughts.values).amax(1), CAPTIONS, strict=True):
            for caption, (a, b) in itertools.product(captions, itertools.product(common, common)):
                if a in caption and b not in caption:
                    total += (1 - scores[a - 4] + scores[b - 4]).relu() / 5
    found = model.loss(Batch(inputs, CAPTIONS), "xe", 0.0)["words"]
    assert_close(found, total / 3 / (CAPTIONS != PAD).sum())


@pytest.mark.parametrize(
    ("other", "label"),
    [
        ([0.15, 0.15, 0.25, 0.25], COVERS),
        ([0.0, 0.0, 0.5, 0.5], INSIDE),
        ([0.12, 0.1, 0.32, 0.3], OVERLAPS),
        ([0.1, 0.1, 0.3, 0.3], OVERLAPS),
        ([0.25, 0.12, 0.45, 0.32], FIRST_DIRECTION),
        ([0.12, 0.5, 0.32, 0.7], FIRST_DIRECTION + 1),
        ([0.0, 0.12, 0.05, 0.32], FIRST_DIRECTION + 3),
        ([0.0, 0.0, 0.08, 0.05], FIRST_DIRECTION + 5),
        ([0.5, 0.0, 0.7, 0.2], FIRST_DIRECTION + 7),
        ([0.8, 0.8, 1.0, 1.0], None),
    ],
)
def test_the_spatial_graphs_labels(other, label):
    boxes = torch.tensor([[[0.1, 0.1, 0.3, 0.3], other, other]])
    graph = spatial_graph(Tokens(boxes, torch.tensor([[True, True, False]])))[0]
    assert graph[0].nonzero().tolist() == ([] if label is None else [[1, label]])
    assert graph.sum() == (0 if label is None else 2)


def test_gcn_lstm_sends_gated_messages_along_both_directions_of_labelled_edges():
    model, inputs = built("gcn_lstm", graph_dim=tiny.WIDTH)
    layer = model.models[0].convolution
    torch.nn.init.normal_(layer.label_bias)
    graph, x = spatial_graph(inputs["boxes"]), inputs["regions"].values[3]

    def gated(message):
        return message[..., -1:].sigmoid() * message[..., :-1]

    expected = x + gated(layer.own(x))
    for source, target, label in graph[3].nonzero():
        expected[source] += gated(layer.outgoing(x[target]) + layer.label_bias[label])
        expected[target] += gated(layer.incoming(x[source]) + layer.label_bias[label])
    assert_close(layer(inputs["regions"], graph).values[3], expected.relu())
    mirrored = changed(inputs, "boxes", lambda boxes: 1 - boxes[..., [2, 3, 0, 1]])
    assert differ(predictions(model, mirrored), predictions(model, inputs))


def test_gcn_lstm_trains_a_model_for_each_graph_and_mixes_their_probabilities():
    model, inputs = built("gcn_lstm", relations=True)
    spatial, semantic = (predictions(each, inputs) for each in model.models)
    assert_close(predictions(model, inputs).exp(), 0.3 * spatial.exp() + 0.7 * semantic.exp())
    reversed_edges = changed(inputs, "relations", lambda rows: rows.flip(-1))
    assert differ(predictions(model.models[1], reversed_edges), semantic)
    model.loss(Batch(inputs, CAPTIONS), "xe", 0.0)["semantic"].backward()
    assert all(weight.grad is None for weight in model.models[0].parameters())


def test_sgae_learns_its_dictionary_from_captions_alone_and_then_uses_it_on_images():
    model, inputs = built("sgae")
    rows = torch.tensor([[4, 0, 0], [5, 0, 0], [6, 1, 0], [7, 1, 2]]).expand(4, 2, -1, -1)
    graphs = {"caption_graphs": Tokens(rows, torch.ones(4, 2, 4, dtype=torch.bool))}

    def trained(phase, images):
        return moved(model, model.loss(Batch(images, CAPTIONS, graphs), phase, 0.0)["xe"])

    sides = {"labels", "caption_graph", "dictionary", "regions"}
    assert trained("sentences", {}) & sides == {"labels", "caption_graph"}
    assert trained("dictionary", {}) & sides == {"labels", "caption_graph", "dictionary"}
    assert trained("xe", inputs) & sides == {"regions", "dictionary"}
    nodes, re_encoded = (source.values[3] for source in model.encode(inputs).sources)
    assert_close(re_encoded, (nodes @ model.dictionary.T).softmax(1) @ model.dictionary)

    # With a dictionary of one entry, nothing of the graph reaches the decoder in that phase.
    model, _ = built("sgae", dictionary_size=1)
    assert "labels" not in trained("dictionary", {})


def test_sgae_embeds_relations_attributes_and_objects_each_their_own_way():
    layer, x = built("sgae")[0].caption_graph, torch.randn(5, 32)
    links = torch.tensor([[0, 0], [0, 0], [1, 0], [1, 2], [0, 0]])
    nodes = Tokens(torch.stack([-x, x]), torch.ones(2, 5, dtype=torch.bool))
    subject, relation, target = layer.triple(torch.cat([x[0], x[3], x[1]])).chunk(3)
    own = layer.own(x)
    attribute = layer.attribute(torch.cat([x[0], x[2]]))
    expected = [(own[0] + subject) / 2, (own[1] + target) / 2, attribute, relation, own[4]]
    assert_close(layer(nodes, links.expand(2, -1, -1)).values[1], torch.stack(expected))


def test_ort_sees_how_boxes_lie_to_each_other_and_not_where():
    model, inputs = built("ort", box_offset=0.0)
    inputs = changed(inputs, "boxes", lambda boxes: (boxes * 256).round() / 256)
    same = predictions(model, inputs)
    for together in (lambda boxes: boxes + 0.125, lambda boxes: boxes / 2):
        assert_close(predictions(model, changed(inputs, "boxes", together)), same)
    one = changed(inputs, "boxes", lambda boxes: boxes + 0.125 * (torch.arange(4) == 0)[:, None])
    assert differ(predictions(model, one), same)


def test_orts_bias_is_the_log_of_a_rectified_map_of_the_four_ratios():
    model, inputs = built("ort", box_offset=0.0)
    inputs["boxes"].values[3, :2] = torch.tensor([[0.1, 0.1, 0.3, 0.5], [0.5, 0.2, 0.6, 0.4]])
    embedded, layer = calls(model.geometry), calls(model.encoder.layers[1])
    model.encode(inputs)
    ratios = torch.tensor([log(0.35 / 0.2), log(1e-3), log(2), log(2)])
    assert_close(embedded[0][0][0][3, 0, 1, :32:8], (100 * ratios).sin(), atol=1e-3, rtol=0)
    weights = embedded[0][1][3, 0, 1, 4:]
    assert_close(layer[0][0][2][3, :, 0, 1], weights.relu().clamp(min=1e-6).log())


def test_eta_lets_each_modality_guide_the_other_and_gates_the_results():
    model, inputs = built("eta", decoder_layers=1)
    layer = model.decoder.layers[0]
    regions = changed(inputs, "regions", torch.neg)
    words = changed(inputs, "attributes", torch.neg)
    for branch in (layer.image, layer.semantic):
        seen = calls(branch)
        for each in (inputs, regions, words):
            predictions(model, each)
        queries = [arguments[0] for arguments, _ in seen]
        guided_by = [differ(query, queries[0]) for query in queries[1:]]
        assert guided_by == [branch is layer.semantic, branch is layer.image]

    visual, semantic, gate, mixed = map(
        calls, (layer.image, layer.semantic, layer.gate, layer.after_image)
    )
    predictions(model, inputs)
    share = gate[0][1].sigmoid()
    assert_close(mixed[0][0][1], share * visual[0][1] + (1 - share) * semantic[0][1])


def test_aoanets_gate_can_shut_out_what_attention_found():
    model, inputs = built("aoanet")
    packing = Packing(inputs["regions"].mask)
    refiner, x = model.refiners[0], torch.randn(int(packing.mask.sum()), model.dim)
    assert differ(refiner(x, packing), x)
    for aoa in (refiner.aoa, model.aoa):
        aoa.linear.bias.data[model.dim :] = -1e4
    assert_close(refiner(x, packing), x)  # and no feed-forward block follows
    assert_close(first_step(model, inputs)[0][0, 0], model.predict.bias.log_softmax(0))


def test_aoanet_feeds_its_last_context_back_with_the_mean_region():
    model, inputs = built("aoanet")
    memory, fed, contexts = model.encode(inputs), calls(model.lstm), calls(model.aoa)
    model.log_probs(memory, torch.full((4, 1, 2), 5))
    assert_close(fed[1][0][0][1], memory.mean + contexts[0][1])


def test_every_m2_decoder_layer_reads_every_encoder_level_through_its_own_gate():
    model, inputs = built("m2", encoder_layers=3)
    memory = model.encode(inputs)
    same = model.log_probs(memory, CAPTIONS)
    for layer, level in itertools.product(range(2), range(3)):
        other = [list(levels) for levels in memory]
        other[layer][level] = other[layer][level]._replace(values=-memory[layer][level].values)
        assert differ(model.log_probs(other, CAPTIONS), same)
    assert not torch.equal(memory[0][0].keys, memory[0][2].keys)

    layer, x, packing = model.decoder.layers[0], torch.randn(4, 32), Packing(torch.ones(4, 1) > 0)
    for gate, bias in zip(layer.gates, (-1e4, 1e4, -1e4), strict=True):
        gate.bias.data.fill_(bias)
    middle = layer.after_image(x, layer.image(x, packing, memory[0][1]))
    assert_close(layer.attend(x, packing, memory[0]), middle / sqrt(3))
    assert model.encoder.layers[0].attention.slot_keys.shape == (1, 3, 32)


def test_x_linear_attention_is_bilinear_over_positions_and_channels():
    block = built("xtransformer")[0].blocks[0]
    query, tokens = torch.randn(1, 32), torch.randn(5, 32)
    mask = torch.tensor([[True] * 5 + [False]])
    source = block.project(tokens, Packing(mask))
    found = block(query, Packing(torch.ones(1, 1) > 0), source, mask[:, None])
    for head in torch.arange(32).chunk(4):
        joint = block.reduce(block.query(query)[:, head] * block.key(tokens)[:, head])
        spatial = block.position(joint).softmax(0)
        channels = block.channel(joint.mean(0)).sigmoid()
        attended = (spatial * block.value(tokens)[:, head]).sum(0)
        assert_close(found[0, head], channels * block.own_value(query)[0, head] * attended)


def test_xtransformer_asks_with_one_global_query_and_predicts_from_every_layers():
    model, inputs = built("xtransformer")
    asked, joined = calls(model.blocks[1]), calls(model.join)
    answers = [calls(layer.after_image) for layer in model.layers]
    predictions(model, inputs)
    assert asked[0][0][0].shape == (4, 32)  # one for each image, not for each region
    assert_close(joined[0][0][0][:, 32:], torch.cat([seen[0][1] for seen in answers], 1))
