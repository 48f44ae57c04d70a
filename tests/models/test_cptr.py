"""CPTR's decoder on the baselines' features."""

import pytest
import torch

from bench.experiment.expand.rows import default_model
from bench.experiment.expand.settings import resolve
from bench.features.inputs import collate
from tests.helpers import tiny
from tests.helpers.steps import departures_of, inputs_of, named


@pytest.mark.parametrize("reads", ["grid", "regions"])
def test_only_the_input_changes(reads):
    model, names = tiny.build("cptr", reads=reads)
    on_patches, _ = tiny.build("cptr", frozen=True)
    on_patches.load_state_dict(model.state_dict())
    inputs = collate(tiny.images(names, 3))
    assert list(inputs) == [reads]
    torch.testing.assert_close(model.encode(inputs), on_patches.encode({"patches": inputs[reads]}))


def test_it_reads_the_very_features_of_the_baselines(resources):
    def keys(model, typed=None):
        inputs = inputs_of(named(resources, model, typed), resources)
        return inputs.sources.keys(inputs.dataset)

    assert keys("cptr", {"reads": "regions"}) == keys("updown") != keys("cptr")


def test_an_encoder_that_is_not_read_is_in_no_key_and_no_departure(resources):
    on_grid = {"reads": "grid"}
    assert named(resources, "cptr").id == named(resources, "cptr", {"detector.resolution": 64}).id
    assert (
        named(resources, "cptr", on_grid).id
        == named(resources, "cptr", on_grid | {"resolution": 32}).id
    )

    with_vit = " ".join(departures_of(resolve("cptr", resources)))
    with_detector = " ".join(departures_of(resolve("cptr", resources, typed=on_grid)))
    assert ("vit." in with_vit, "ViT is frozen" in with_vit, "detector" in with_vit) == (1, 1, 0)
    assert "detector.resolution = 32" in with_detector
    assert "vit." not in with_detector
    assert "ViT is frozen" not in with_detector


@pytest.mark.parametrize(
    ("swept", "model"), [("features", "fpdt"), ("detector.resolution", "fpdt"), ("reads", "cptr")]
)
def test_a_grid_over_features_still_finds_its_model(swept, model):
    assert default_model([swept], tiny.MODELS) == model


@pytest.mark.long
def test_a_claim_across_inputs_names_the_features_and_only_the_frozen_vit(workspace, bench):
    (workspace / "ablations/mine.yaml").write_text(
        "extends: base\nfigures: true\nclaims: [{text: Mine, row: A}]\nrows:\n"
        "- {label: A, model: cptr, set: {reads: regions}}\n"
        "- {label: B, model: cptr}\n"
        "- {label: C, model: att2in}\n"
    )
    assert bench("ablate", "mine").status == 0
    (claim,) = bench("report", "--json").json
    caveats = " ".join(claim["caveats"])
    assert "The features differ: regions of " in caveats
    assert "not trained end to end: B." in caveats
