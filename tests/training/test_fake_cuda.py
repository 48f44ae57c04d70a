"""XE, SCST and beam search of every model, on tensors that claim to be on a GPU."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from bench.config.settings import DecodeSettings
from bench.decoding.captioning import caption_batch
from bench.features.inputs import collate, on_device
from bench.training.gradients import Gradients
from bench.training.objectives import objective_for
from tests.helpers import tiny
from tests.helpers.fake_cuda import fake_cuda
from tests.helpers.training import REFERENCES, TEXT, XE, scst

PHASES = [XE, scst("greedy"), scst("beam_mean"), scst("leave_one_out")]


def gradients_and_captions(name, device):
    """The gradient of one step of each objective, and then the captions."""
    model, names = tiny.build(name, len(TEXT.vocabulary))
    model.to(device)
    images = tiny.images(names, len(REFERENCES))
    found = []
    for phase in PHASES:
        objective = objective_for("xe", phase, TEXT)
        batch = objective.batches(np.random.default_rng(0))[0]
        inputs = on_device(collate([images[item.image] for item in batch]), device)
        model.zero_grad()
        Gradients(model, objective, None).accumulate(batch, iter([inputs]), 0.0, seed=1)
        weights = [weight for weight in model.parameters() if weight.grad is not None]
        assert {weight.grad.device.type for weight in weights} == {device.type}
        found.append(torch.cat([weight.grad.flatten() for weight in weights]).cpu())
    return found, caption_batch([model], [inputs], TEXT.vocabulary, DecodeSettings(beam=3), 6)


def test_the_fake_refuses_what_cuda_refuses():
    with fake_cuda() as cuda:
        on_gpu = torch.nn.Linear(2, 2).to(cuda)(torch.ones(2, device=cuda))
        with pytest.raises(RuntimeError, match="on cuda and on the cpu"):
            on_gpu + torch.ones(2)
        with pytest.raises(RuntimeError, match="on cuda and on the cpu"):
            torch.ones(2)[on_gpu > 0]
        with pytest.raises(TypeError, match="needs a tensor on the cpu"):
            on_gpu.detach().numpy()
        assert on_gpu.detach().cpu().numpy().shape == (2,)


@pytest.mark.parametrize("name", tiny.MODELS.entries)
def test_a_model_trains_and_decodes_on_fake_cuda_as_on_the_cpu(name):
    gradients, captions = gradients_and_captions(name, torch.device("cpu"))
    with fake_cuda() as cuda:
        found_gradients, found_captions = gradients_and_captions(name, cuda)
    assert_close(found_gradients, gradients, atol=1e-4, rtol=1e-3)
    assert found_captions == captions
