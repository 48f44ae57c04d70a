import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch.testing import assert_close

from bench.config.settings import (
    VIT_SOURCES,
    DataSettings,
    DetectorSettings,
    VitSettings,
)
from bench.data.images import square_pixels
from bench.data.prepare import prepare
from bench.errors import BenchError, UserError
from bench.features import cnn
from bench.features.detector import Detector, pool_features
from bench.features.extraction import Extracted
from bench.features.hub import hub_file
from bench.features.store import FeatureStore
from bench.features.vit import Vit
from bench.store.files import Format
from bench.store.store import Store
from tests.helpers.feature_files import sources_of

CPU = torch.device("cpu")


def vit(pretrain, resolution=224):
    return Vit(VitSettings(pretrain=str(pretrain), resolution=resolution))


@pytest.mark.long
@pytest.mark.parametrize("source", ["vit21k", "vit21k+2012"])
@torch.no_grad()
def test_our_vit_equals_transformers_on_the_real_weights(source):
    from transformers import ViTModel

    pixels = torch.randint(256, (1, 3, 224, 224), generator=torch.Generator().manual_seed(0))
    theirs = ViTModel.from_pretrained(VIT_SOURCES[source], add_pooling_layer=False).eval()
    ours = vit(source).build().eval()(pixels.to(torch.uint8))
    assert ours.shape == (1, 196, 768)
    assert_close(ours, theirs(pixels / 127.5 - 1).last_hidden_state[:, 1:], atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_local_weights_file_at_384_has_the_same_key_and_resampled_positions():
    named = vit("vit21k+2012", 384)
    local = vit(hub_file(VIT_SOURCES["vit21k+2012"]), 384)
    assert local.identity() == named.identity() != vit("vit21k", 384).identity()
    large, small = local.build().vit.pos_embed[0], vit("vit21k+2012").build().vit.pos_embed[0]
    assert torch.equal(large[0], small[0])
    corners = large[1:].view(24, 24, -1)[::23, ::23], small[1:].view(14, 14, -1)[::13, ::13]
    assert torch.cosine_similarity(*corners, dim=-1).min() > 0.9


@torch.no_grad()
def test_a_timm_vit_loads_by_name(tmp_path, monkeypatch):
    import timm
    from safetensors.torch import save_file

    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    original = timm.create_model(name).eval()
    save_file(original.state_dict(), tmp_path / "model.safetensors")
    asked = []
    monkeypatch.setattr("bench.features.hub._cached_copy", lambda *file: None)
    monkeypatch.setattr(
        "bench.features.hub.hub_file",
        lambda repo: asked.append(repo) or tmp_path / "model.safetensors",
    )
    pixels = torch.randint(256, (1, 3, 224, 224), dtype=torch.uint8)
    expected = original.forward_features(pixels / 127.5 - 1)[:, 1:]
    assert_close(vit(name).build().eval()(pixels), expected, atol=1e-4, rtol=0)
    assert asked == [f"timm/{name}"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("vit21", "Did you mean 'vit21k'"),
        ("missing.safetensors", "do not exist"),
        ("resnet18", "not a plain ViT"),
    ],
)
def test_a_wrong_pretraining_source_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        vit(name).build()


def test_a_failed_download_gives_no_random_weights(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(UserError, match=r"Cannot get model\.safetensors .* no route"):
        vit("vit21k", 32).build()


@torch.no_grad()
def test_a_detector_loads_from_an_empty_cache(tmp_path, tiny_detector, monkeypatch):
    def download(repository, name, revision):
        return shutil.copy(tiny_detector / name, tmp_path)

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    pixels = torch.full((1, 3, 64, 64), 100, dtype=torch.uint8)

    (downloaded,) = Detector(DetectorSettings(weights="someone/detr")).load(CPU)(pixels)
    (local,) = Detector(DetectorSettings(weights=str(tiny_detector))).load(CPU)(pixels)

    np.testing.assert_array_equal(downloaded["regions"], local["regions"])


def test_a_detector_without_its_own_configuration_is_refused(tmp_path, tiny_detector):
    shutil.copy(tiny_detector / "model.safetensors", tmp_path)
    detector = Detector(DetectorSettings(weights=str(tmp_path)))
    with pytest.raises(UserError, match=r"has no config\.json"):
        detector.load(CPU)

    config = json.loads((tiny_detector / "config.json").read_text())
    config["num_queries"] += 1
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=r"do not fit its config\.json: .*query_position"):
        detector.load(CPU)


def test_regions_are_pooled_from_the_grids_own_map():
    feature_map = torch.zeros(2, 14, 14)
    feature_map[0, :6, 8:], feature_map[1, 8:, :6] = 1, 1  # top right; bottom left
    boxes = torch.tensor([[0.0, 0.6, 0.4, 1.0], [0.6, 0.0, 1.0, 0.4]])
    labels, scores = torch.tensor([5, 9]), torch.tensor([0.5, 0.9])
    found = pool_features(feature_map, boxes, labels, scores, DetectorSettings())
    assert found["labels"].tolist() == [9, 5]
    np.testing.assert_allclose(found["regions"], np.eye(2), atol=0.02)
    assert found["grid"].shape == (49, 2)
    assert found["grid"][[6, 42, 0]].tolist() == [[1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(("confident", "kept"), [(0, 10), (23, 23), (80, 50)])
def test_between_10_and_50_regions_above_the_threshold_are_kept(confident, kept):
    scores = torch.where(torch.arange(100) < confident, 0.21, 0.19).flip(0)
    boxes = torch.tensor([[0.0, 0.0, 1.0, 1.0]] * 100)
    found = pool_features(torch.ones(1, 7, 7), boxes, scores.long(), scores, DetectorSettings())
    assert len(found["regions"]) == kept
    assert (found["scores"] > 0.2).sum() == min(confident, kept)


@torch.no_grad()
def test_the_real_detector_finds_cocos_objects(real_data):
    from torchvision.ops import box_convert, box_iou

    coco = json.loads((real_data / "formats/coco/annotations/instances_val2017.json").read_text())
    photos = coco["images"][:4]
    files = [real_data / "formats/coco/val2017" / photo["file_name"] for photo in photos]
    pixels = torch.from_numpy(np.stack([square_pixels(file, 384) for file in files]))
    found = Detector(DetectorSettings()).load(CPU)(pixels)
    for photo, features in zip(photos, found, strict=True):
        assert features["grid"].shape == (49, 2048)
        assert features["regions"].dtype == np.float16
        objects = [a for a in coco["annotations"] if a["image_id"] == photo["id"]]
        truth = box_convert(torch.tensor([a["bbox"] for a in objects]), "xywh", "xyxy")
        truth /= torch.tensor([photo["width"], photo["height"]] * 2)
        overlap, nearest = box_iou(torch.from_numpy(features["boxes"][:1]), truth)[0].max(0)
        assert overlap > 0.5
        assert objects[nearest]["category_id"] == features["labels"][0]


@torch.no_grad()
def test_a_timm_backbone_supplies_the_map_and_the_detector_the_boxes(tiny_detector):
    pixels = torch.randint(256, (1, 3, 64, 64), dtype=torch.uint8)
    own, borrowed = (
        Detector(DetectorSettings(weights=str(tiny_detector), backbone=name)).load(CPU)(pixels)[0]
        for name in (None, "resnet18.a1_in1k")
    )
    np.testing.assert_array_equal(own["boxes"], borrowed["boxes"])
    assert (own["grid"].shape, borrowed["grid"].shape) == ((49, 32), (49, 512))
    assert borrowed["regions"].shape[1] == 512


def test_extraction_resumes_at_the_missing_shard_with_the_same_bytes(tmp_path, tiny_detector):
    store = Store(tmp_path)
    dataset = prepare(DataSettings(path="demo", demo_images=(130, 1, 1)), store)
    detector = Detector(DetectorSettings(weights=str(tiny_detector), resolution=32))
    features = Extracted("grid", detector, store, "float32").ensure(dataset, [0, 131])
    assert features.missing_shards(range(132)) == [1]
    first, last = features.path(0).stat(), features.path(2).read_bytes()
    features.path(2).unlink()
    (features.folder / "000001.safetensors.killed.partial").write_bytes(b"half")
    Extracted("grid", detector, store, "float32").ensure(dataset, range(132))
    assert features.path(0).stat().st_mtime_ns == first.st_mtime_ns
    assert features.path(2).read_bytes() == last
    assert len(list(features.folder.iterdir())) == 3

    pixels = torch.from_numpy(square_pixels(dataset.files[70], 32))[None]
    with torch.no_grad():
        (direct,) = detector.load(CPU)(pixels)
    np.testing.assert_allclose(features.read("grid", 70), direct["grid"], rtol=2e-3, atol=1e-4)


def test_the_store_keeps_images_of_any_length(tmp_path):
    arrays = [np.full((count, 3), count, np.float16) for count in (2, 0, 5, 0)]
    FeatureStore(tmp_path).write(1, [{"regions": array} for array in arrays])
    for row, array in enumerate(arrays, 64):
        np.testing.assert_array_equal(
            FeatureStore(tmp_path).read("regions", row), array, strict=True
        )


def test_the_store_refuses_what_it_cannot_trust(tmp_path):
    features = FeatureStore(tmp_path)
    with pytest.raises(BenchError, match="not finite"):
        features.write(0, [{"grid": np.float16([[np.inf]])}])
    features.path(0).write_bytes(b"not a shard")
    with pytest.raises(UserError, match="damaged"):
        features.read("grid", 0)
    save_file({}, features.path(0), Format("features", (dict,)).tensor_metadata())
    with pytest.raises(UserError, match="Upgrade captionbench"):
        features.read("grid", 0)


@pytest.mark.parametrize(("typed", "nearest"), [("region", "regions"), ("pixel", "pixels")])
def test_an_unknown_input_gets_the_nearest_name(typed, nearest, tmp_path):
    with pytest.raises(UserError, match=f"model input '{typed}'. Did you mean '{nearest}'"):
        sources_of([typed], Store(tmp_path))


def test_sources_keep_the_order_in_which_the_model_names_its_inputs(tmp_path):
    sources = sources_of(
        ["relations", "cnns", "pixels", "attributes", "grid", "caption_graphs"],
        Store(tmp_path),
        vit={"pretrain": "scratch", "resolution": 32, "frozen": True},
        detector={},
        cnns={"networks": [["resnet18", 32], ["resnet34", 32]]},
        attributes={},
        graphs={"images": "relations.json"},
    )
    assert list(sources.stored) == ["relations", "cnn0", "cnn1", "patches", "attributes", "grid"]
    assert sources.revisions() == {"relations", "cnn", "vit", "attributes", "detector"}


def test_a_resolution_that_a_cnn_cannot_take_is_named(monkeypatch):
    monkeypatch.setattr(cnn, "load_cnn", lambda name: cnn._LastMap(cnn._create(name)))
    with pytest.raises(UserError, match="resolution is too small for inception_v3 at 16"):
        cnn.Cnn("inception_v3", 16).load(CPU)(torch.zeros(1, 3, 16, 16))
    with pytest.raises(RuntimeError, match="size"):  # a fault that no resolution mends
        cnn.Cnn("resnet18", 32).load(CPU)(torch.zeros(1, 2, 32, 32))
