"""The benchmarks at tiny sizes: they run, and count what they say. Nothing here is timed."""

import numpy as np
import pytest
import torch

from bench.config.settings import DataSettings, PassSettings
from bench.data.prepare import prepare
from bench.layers.registry import model_settings, recipe_settings
from bench.store.store import Store
from benchmarks import measuring, narrow, paper_scale, reward, scoring, steps, workload
from tests.helpers import tiny

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    settings = DataSettings(path="demo", demo_images=(110, 1, 1))
    return prepare(settings, Store(tmp_path_factory.mktemp("store")))


@pytest.fixture(autouse=True)
def small_recipes(monkeypatch):
    def small(entry):
        settings, _ = recipe_settings(entry)
        model = {key: tiny.SMALL.get(key, value) for key, value in settings.model.items()}
        vit = settings.vit and settings.vit.model_copy(update={"resolution": 32})
        changed = settings.model_copy(update={"model": model, "vit": vit})
        return changed, model_settings(entry, model)

    encoder = tiny.build("cptr")[0].encoder
    monkeypatch.setattr(workload, "recipe_settings", small)
    monkeypatch.setattr(workload.Vit, "build", lambda self, pretrained: encoder)


def test_flops_and_peak_memory_are_those_of_the_work():
    queries = torch.randn(2, 3, 5, 8)
    attention, array = measuring.costs(
        [
            lambda _: torch.nn.functional.scaled_dot_product_attention(queries, queries, queries),
            lambda _: np.ones(10_000_000),
        ],
        1,
    )
    assert attention.flops == 2 * 2 * (2 * 3 * 5 * 5 * 8)
    assert array.peak_bytes == pytest.approx(80e6, rel=0.1)


def test_the_peer_of_the_xe_step_repeats_the_image_and_ours_does_not(dataset):
    (row,) = steps.xe(dataset, 1, "float32")
    assert row["beside"].flops > 1.5 * row["ours"].flops > 0


def test_the_scst_step_does_the_xe_steps_work_and_a_decoding(dataset):
    (row,) = steps.scst(dataset, 1, "float32")
    assert 1 < row["ours"].flops / row["beside"].flops < 4 / 3


def test_the_narrow_models_flops_are_counted(dataset):
    rows = list(narrow.measure(dataset, 1, "float32"))
    assert len(rows) == 4
    assert all(1e9 < row["ours"].flops < 1e10 for row in rows)


def test_the_reward_is_timed_on_fifty_images(dataset):
    (row,) = reward.measure(dataset, 1)
    assert (row["work"], len(row["ours"].seconds)) == ("Reward, 50 images x 5 captions", 1)


def test_scoring_is_timed_with_and_without_meteor_and_counts_javas_memory(dataset):
    with_meteor, without = scoring.measure(dataset, 1)
    assert with_meteor["beside"].peak_bytes > without["beside"].peak_bytes + 300e6


def test_both_papers_batches_are_projected(dataset):
    rows = list(paper_scale.measure(dataset, 1, PassSettings(activation_checkpointing=True)))
    assert [row["work"] for row in rows] == [
        *("cptr xe, 8 images", "cptr scst, 40 images", "cptr beam 3, 50 images"),
        *("fpdt xe, 10 images", "fpdt scst, 10 images", "fpdt beam 5, 50 images"),
    ]
    assert (
        paper_scale._row("", 10, 0.6, 1000, "an epoch")["projected on COCO"] == "1.0 min an epoch"
    )
