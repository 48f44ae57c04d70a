"""Datasets as Hugging Face ships them, and what `bench data` says of their words."""

import io
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from bench.config.settings import DataSettings
from bench.data.images import open_image
from bench.data.prepare import prepare
from bench.readers.structured import photo_cache
from bench.store.store import Store

PHOTO = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def write(path, greys, name, one_row_each=False, **more):
    """Write a shard whose photos are plain greys, with captions that say which."""
    cells = []
    captions = []
    for place, grey in enumerate(greys):
        data = io.BytesIO()
        Image.new("L", (8, 8), grey).save(data, "PNG")
        texts = [f"grey {grey}", f"a grey of {grey}"]
        rows = texts if one_row_each else [texts]
        cells += [{"bytes": data.getvalue(), "path": name(place, grey)}] * len(rows)
        captions += rows
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": pa.array(cells, PHOTO), "caption": captions, **more}), path)


def greys_by_split(path, tmp_path):
    dataset = prepare(DataSettings(path=str(path)), Store(tmp_path / "store"))
    found = {}
    for image, file in zip(dataset.manifest.images, dataset.photos, strict=True):
        grey = open_image(file).getpixel((0, 0))[0]
        assert image.references == [f"grey {grey}", f"a grey of {grey}"]
        assert file.is_relative_to(photo_cache())
        found.setdefault(image.split, set()).add(grey)
    return found


@pytest.mark.parametrize("one_row_each", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        lambda place, grey: f"{grey}.png",
        lambda place, grey: None,
        lambda place, grey: f"{place}.png",
        lambda place, grey: "image.png",
        lambda place, grey: f"../../{grey}",
    ],
    ids=["named", "unnamed", "numbered in each shard", "all named alike", "odd"],
)
def test_each_photo_keeps_its_own_captions(name, one_row_each, tmp_path):
    shards = {
        "train-00000-of-00002-0a1b": [1, 2],
        "train-00001-of-00002-ffe0": [3],
        "validation-00000-of-00001": [4, 5],
    }
    for shard, greys in shards.items():
        write(tmp_path / f"set/data/{shard}.parquet", greys, name, one_row_each)
    expected = {"train": {1, 2, 3}, "val": {4, 5}}
    assert greys_by_split(tmp_path / "set", tmp_path) == expected
    shutil.rmtree(next(path for path in photo_cache().iterdir() if path.is_dir()))
    assert greys_by_split(tmp_path / "set", tmp_path) == expected


def test_folders_for_splits_and_a_split_column_in_shards_of_one_name(tmp_path):
    name = lambda place, grey: f"{grey}.png"  # noqa: E731
    write(tmp_path / "a/train/0000.parquet", [1, 2], name)
    write(tmp_path / "a/test/0000.parquet", [3], name)
    assert greys_by_split(tmp_path / "a", tmp_path) == {"train": {1, 2}, "test": {3}}

    write(tmp_path / "b/test-00000-of-00002.parquet", [1, 2], name, split=["train", "val"])
    write(tmp_path / "b/test-00001-of-00002.parquet", [3], name, split=["train"])
    assert greys_by_split(tmp_path / "b", tmp_path) == {"train": {1, 3}, "val": {2}}


def test_bench_data_counts_the_words(tmp_path, bench):
    rows = [f"{n}.jpg,A dog.,train" for n in range(5)]
    rows += [f"5.jpg,{'a ' * 24}cat,train", "6.jpg,a cat and a dog,val"]
    (tmp_path / "captions.csv").write_text("\n".join(["image,caption,split", *rows]))
    words = bench("data", tmp_path, "--json").json["words"]
    assert (words["vocabulary"], words["distinct_words"]) == (2, 3)
    assert words["lengths"] == {"2": 5, "5": 1, "25": 1}
    assert words["unknown_words"] == pytest.approx({"train": 1 / 35, "val": 2 / 5})
    assert (words["cut_words"], words["cut_captions"]) == pytest.approx((5 / 35, 1 / 6))
    assert "Unknown words: 2.9% of train, 40.0% of val." in bench("data", tmp_path).out
