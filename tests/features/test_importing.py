"""Feature files that researchers already have."""

import json

import h5py
import numpy as np
import pytest
from PIL import Image

from bench.config.settings import DataSettings
from bench.data.prepare import prepare
from bench.errors import UserError
from bench.features.importing import Imported
from bench.features.store import FeatureStore
from bench.store.store import Store
from tests.helpers.feature_files import (
    BOXES,
    COUNTS,
    GRIDS,
    REGIONS,
    write_captions,
    write_hdf5,
    write_tsv,
)


def write_arrays(folder, arrays, packed=False):
    folder.mkdir()
    for image, array in arrays.items():
        np.savez(folder / str(image), feat=array) if packed else np.save(folder / str(image), array)
    return folder


@pytest.fixture
def imported(tmp_path):
    store = Store(tmp_path / "store")
    settings = DataSettings(path=str(write_captions(tmp_path / "c.json")), without_images=True)
    dataset = prepare(settings, store)

    def read(name, path):
        features = Imported(name, path, 50, store).ensure(dataset, range(4))
        return {int(i.id): features.read(name, r) for r, i in enumerate(dataset.manifest.images)}

    return read


def assert_same(found, expected):
    for image, array in expected.items():
        np.testing.assert_allclose(found[image], array[:50], atol=5e-4)


def test_every_format_gives_the_same_features(imported, tmp_path):
    hdf5, tsv = write_hdf5(tmp_path / "all.hdf5"), write_tsv(tmp_path / "karpathy_train.tsv.0")
    (parts := tmp_path / "parts").mkdir()
    write_hdf5(parts / "trainval.hdf5", [11, 12, 13]), write_hdf5(parts / "test.hdf5", [14])
    folders = [write_arrays(tmp_path / str(packed), REGIONS, packed) for packed in (False, True)]
    for path in (hdf5, tsv, parts, *folders):
        assert_same(imported("regions", path), REGIONS)
    for path in (hdf5, tsv, write_arrays(tmp_path / "boxes", BOXES)):
        assert_same(imported("boxes", path), BOXES)
    last = write_arrays(tmp_path / "last", {i: g.reshape(7, 7, 8) for i, g in GRIDS.items()})
    first = write_arrays(tmp_path / "first", {i: g.T.reshape(8, 7, 7) for i, g in GRIDS.items()})
    for path in (hdf5, last, first):
        assert_same(imported("grid", path), GRIDS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({13: None}, "no regions for 1 images: 13"),
        ({13: np.full((2, 8), np.nan)}, "image 13: they hold NaN"),
        ({13: np.full((2, 8), 1e6)}, "too large for half precision"),
        ({13: np.ones((2, 9))}, "image 13: they are 9 wide"),
        ({13: np.array([{"a": 1}])}, "image 13: .*allow_pickle"),
    ],
)
def test_bad_features_are_named(imported, tmp_path, change, message):
    arrays = {image: array for image, array in (REGIONS | change).items() if array is not None}
    with pytest.raises(UserError, match=message):
        imported("regions", write_arrays(tmp_path / "att", arrays))


def test_features_that_are_the_same_for_all_images_are_refused(imported, tmp_path):
    same = write_arrays(tmp_path / "same", dict.fromkeys(COUNTS, GRIDS[11]))
    with pytest.raises(UserError, match="grid features are the same for 4 different images"):
        imported("grid", same)
    assert not list(tmp_path.glob("store/features/*/*"))


def test_stored_features_that_are_the_same_for_all_images_are_refused(imported, tmp_path):
    path = write_arrays(tmp_path / "grids", GRIDS)
    imported("grid", path)
    (folder,) = tmp_path.glob("store/features/*")
    FeatureStore(folder).write(0, [{"grid": GRIDS[11]}] * 4)
    with pytest.raises(UserError, match=f"the same for 4 .* delete {folder}"):
        imported("grid", path)


def test_a_reader_opens_no_shard_between_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("bench.features.store.SHARD_IMAGES", 2)
    monkeypatch.setattr("bench.features.source.SHARD_IMAGES", 2)
    store = Store(tmp_path / "store")
    settings = DataSettings(path=str(write_captions(tmp_path / "c.json")), without_images=True)
    grids = Imported("grid", write_hdf5(tmp_path / "all.hdf5"), 50, store)
    read = grids.reader(prepare(settings, store), range(4))
    monkeypatch.delattr("bench.features.store.open_tensors")
    assert [len(read(row)) for row in range(4)] == [49] * 4


def test_cut_files_are_named(imported, tmp_path):
    for path in (write_tsv(tmp_path / "a.tsv"), write_hdf5(tmp_path / "a.hdf5")):
        path.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(UserError, match=r"Cannot (import|open)"):
            imported("regions", path)


@pytest.mark.parametrize("photo_size", [(640, 480), (320, 240)])
def test_boxes_without_a_size_are_in_the_photos_pixels(tmp_path, photo_size):
    path = write_hdf5(tmp_path / "coco_detections.hdf5")
    with h5py.File(path, "a") as file:
        for image in COUNTS:
            del file[f"{image}_size"]
            Image.new("RGB", photo_size, 20 * (image % 12 + 1)).save(tmp_path / f"{image}.jpg")
    store = Store(tmp_path / "store")
    dataset = prepare(DataSettings(path=str(write_captions(tmp_path / "c.json"))), store)
    boxes = Imported("boxes", path, 50, store)

    if photo_size == (640, 480):
        read = boxes.reader(dataset, range(4))
        assert_same({int(i.id): read(row) for row, i in enumerate(dataset.manifest.images)}, BOXES)
    else:
        with pytest.raises(UserError, match="far outside the photo of 320 x 240"):
            boxes.ensure(dataset, range(4))


@pytest.mark.long
def test_fpdt_trains_from_one_file_and_refuses_two_sources(workspace, bench):
    write_captions(workspace / "c.json"), write_hdf5(workspace / "all.hdf5")
    common = [
        "--set=data.path=c.json",
        "--set=data.without_images=true",
        "--set=imported.path=all.hdf5",
    ]
    outcome = bench("train", "fpdt", *common)
    assert "imported from all.hdf5" in outcome.out
    assert "different sources" not in outcome.err
    assert "stands in" not in outcome.out
    assert (
        "does not have"
        in bench("caption", outcome.out[4:12], *workspace.glob(".store/**/val-00000.png")).err
    )

    write_tsv(workspace / "other.tsv")
    mixed = ["train", "fpdt", *common, "--set=imported.regions=other.tsv"]
    refused = bench(*mixed)
    assert (refused.status, "different sources" in refused.err) == (2, True)
    outcome = bench(*mixed, "--as-is")
    assert "different sources" in outcome.out
    assert "|as-is" in outcome.out
    assert bench("evaluate", outcome.out[4:12]).status == 2
    write_arrays(workspace / "wide", {image: np.full((2, 9), image) for image in COUNTS})
    assert (
        "equally wide"
        in bench("train", "fpdt", *common, "--set=imported.regions=wide", "--as-is").err
    )
    assert "without_images" in bench("train", "cptr", *common).err


def test_the_real_bottom_up_features(real_data, workspace, bench, tmp_path):
    folder, store = real_data / "formats/bottom_up", Store(tmp_path / "store")
    dataset = prepare(DataSettings(path=str(real_data / "formats/karpathy")), store)
    cases = [("regions", "att"), ("regions", "att_npz"), ("boxes", "box_relative"), ("grid", "fc")]
    for name, kind in cases:
        features = Imported(name, folder / f"cocobu_{kind}", 100, store).ensure(dataset, range(5))
        for row, image in enumerate(dataset.manifest.images):
            original = np.load(folder / f"cocobu_{kind.removesuffix('_npz')}/{image.id}.npy")
            np.testing.assert_allclose(
                features.read(name, row), np.atleast_2d(original), 1e-3, 1e-3
            )

    typed = [f"data.path={real_data}/formats/karpathy", f"imported.regions={folder}/cocobu_att_npz"]
    typed += ["features=regions", "xe.epochs=20", "xe.patience=null"]
    assert "val" in bench("train", "fpdt", *(f"--set={v}" for v in typed), "--json").json["scores"]
    records = [json.loads(f.read_text()) for f in workspace.glob(".store/checkpoints/*/*.json")]
    (xe,) = (record for record in records if record["phase"] == "xe")
    assert xe["widths"] == {"regions": 2048}
    assert xe["history"][-1]["xe"] < xe["history"][0]["xe"] / 2
