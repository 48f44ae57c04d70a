"""The GPU's way to decode, proved on the CPU: one graph for all words, and few waits."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from bench.data.vocabulary import END
from bench.decoding.beam import beam_search, best_captions
from bench.decoding.policy import Policy
from bench.decoding.replay import compile_decoding
from bench.decoding.sampling import sample
from bench.features.inputs import on_device
from bench.layers import CausalAttention
from tests.helpers import tiny
from tests.helpers.fake_cuda import fake_cuda, is_on_gpu

SHARED = ["cptr", "fpdt", "transformer", "m2", "ort"]
SEARCHES = {
    "beams": lambda policy, words: beam_search(policy, 3, words).captions,
    "best": lambda policy, words: best_captions(policy, 3, words),
    "penalised": lambda policy, words: best_captions(policy, 3, words, length_penalty=1.0),
    "greedy": lambda policy, words: best_captions(policy, 1, words),
    "sampled": lambda policy, words: sample(policy, 3, words),
}


class Graphs(list):
    """A backend that keeps the graphs that it is given, and counts their runs."""

    runs = 0

    def __call__(self, graph, inputs):
        self.append(graph)

        def run(*arguments):
            self.runs += 1
            return graph(*arguments)

        return run


@pytest.fixture
def graphs():
    torch._dynamo.reset()
    return Graphs()


@torch.no_grad()
def found(search, models, inputs, words=8):
    torch.manual_seed(0)
    captions = SEARCHES[search](Policy.encoding(models, [inputs] * len(models)), words)
    return torch.nn.functional.pad(captions, (0, words - captions.shape[-1])).tolist()


@pytest.mark.parametrize("name", SHARED)
def test_all_words_of_all_searches_take_one_graph_and_give_the_same_captions(name, graphs):
    model, names = tiny.build(name, frozen=True)
    batches = [tiny.inputs(names, 4, seed) for seed in (0, 0, 0)]
    searches = ["beams", "best", "penalised", "sampled"]
    expected = [found(search, [model], inputs) for search in searches for inputs in batches]
    compile_decoding(model, backend=graphs, fullgraph=True)
    assert [found(search, [model], each) for search in searches for each in batches] == expected
    assert len(graphs) == 1
    assert graphs.runs > 60


def test_an_ensemble_may_mix_them_and_the_scores_are_the_same(graphs):
    (first, names), (second, _), (third, _) = (tiny.build("m2", seed=seed) for seed in range(3))
    inputs = tiny.inputs(names, 5)

    @torch.no_grad()
    def search():
        return beam_search(Policy.encoding([first, second, third], [inputs] * 3), 20, 6)

    expected = search()  # its beams are more than the words, so they grow over two steps
    for model in (first, second):
        compile_decoding(model, backend=graphs, fullgraph=True)
    assert_close(search(), expected)


def test_the_caches_are_allocated_once(graphs):
    model, names = tiny.build("fpdt")
    compile_decoding(model, backend=graphs)
    places = []
    model.decoder.layers[0].words.register_forward_pre_hook(
        torch.compiler.disable(lambda _, given: places.append(given[2].cache.data_ptr()))
    )
    for search in ("beams", "greedy", "sampled"):
        found(search, [model], tiny.inputs(names, 4))
    assert len(places) > 12
    assert len(set(places)) == 2  # one for three beams, and one for the greedy caption


def test_a_model_with_a_step_of_its_own_keeps_it(graphs):
    class Own(CausalAttention):
        pass

    changed, names = tiny.build("transformer")
    changed.decoder.layers[1].words.__class__ = Own
    for model, inputs in ((changed, names), tiny.build("updown"), tiny.build("xtransformer")):
        expected = found("beams", [model], tiny.inputs(inputs, 3))
        compile_decoding(model, backend=graphs)
        assert found("beams", [model], tiny.inputs(inputs, 3)) == expected
    assert not graphs


class Waits(TorchFunctionMode):
    """Counts the operations whose result the host needs from the GPU."""

    READS = ("nonzero", "item", "tolist", "cpu", "__bool__", "__int__", "__index__", "__float__")
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        if name in self.READS and is_on_gpu(args[0]):
            self.count += 1
        if name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            self.count += any(getattr(each, "dtype", None) == torch.bool for each in indices)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("name", ["cptr", "fpdt", "updown", "xtransformer"])
def test_twenty_words_wait_for_a_gpu_five_times_at_most(name, search):
    model, names = tiny.build(name, frozen=True)
    for layer in model.modules():
        if getattr(layer, "out_features", 0) == 12 and layer.bias is not None:
            layer.bias.data[END] = -100  # every caption takes all its words
    expected = found(search, [model], tiny.inputs(names, 3), 20)
    with fake_cuda() as cuda:
        model.to(cuda)
        inputs = on_device(tiny.inputs(names, 3), cuda)
        with Waits() as waits:
            assert found(search, [model], inputs, 20) == expected
    assert 1 <= waits.count <= 5
