"""Datasets that would give a number which does not mean what it seems to."""

import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

import bench as api
from bench.config.settings import DataSettings
from bench.data import prepare as splits
from bench.data.images import open_image
from bench.data.prepare import prepare
from bench.readers.datasets import read_listing
from bench.store.keys import digest
from bench.store.store import Store

QUICK = ["--set=stage=xe", "--set=xe.epochs=1"]


def picture(number):
    return Image.fromarray(np.random.default_rng(number).integers(0, 256, (32, 32, 3), np.uint8))


def write_set(folder, names, split_of=None, caption="a thing number {}"):
    """`names` has the number of each file's picture."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, number in names.items():
        picture(number).save(folder / name)
    rows = [{"image": name, "caption": caption.format(n)} for name, n in names.items()]
    frame = pd.DataFrame(rows)
    if split_of:
        frame["split"] = frame["image"].map(split_of)
    frame.to_csv(folder / "captions.csv", index=False)
    return folder


def prepared(folder):
    return prepare(DataSettings(path=str(folder)), Store(folder.parent / "store")).manifest


def test_copies_of_a_photo_stay_in_one_seeded_split_in_any_format(tmp_path):
    names = {
        f"{kind}{n}.{suffix}": n for n in range(20) for kind, suffix in (("a", "png"), ("b", "bmp"))
    }
    split_of = {
        image.id: image.split for image in prepared(write_set(tmp_path / "set", names)).images
    }
    assert [split_of[f"a{n}"] for n in range(20)] == [split_of[f"b{n}"] for n in range(20)]
    assert list(split_of.values()).count("test") == 4


@pytest.mark.parametrize("is_official", [False, True])
def test_a_given_split_loses_its_training_copies_unless_it_is_official(
    tmp_path, monkeypatch, is_official
):
    names = {"a.png": 0, "copy.png": 2, "b.png": 1, "c.png": 2}
    split_of = {"a.png": "train", "copy.png": "train", "b.png": "val", "c.png": "test"}
    if is_official:
        monkeypatch.setattr(splits, "_OFFICIAL_TEST_IDS", [digest(["c"])])
    manifest = prepared(write_set(tmp_path / "set", names, split_of))
    assert ("copy" in [image.id for image in manifest.images]) == is_official
    assert [doubt.kind for doubt in manifest.doubts] == [
        "twins_kept" if is_official else "twins_dropped"
    ]


def test_the_official_splits_are_known(real_data):
    assert splits._is_official(read_listing(real_data / "flickr8k"))
    karpathy = read_listing(real_data / "scoring/karpathy_test_refs.json")
    for image in karpathy.images.values():
        image.split = "test"
    assert splits._is_official(karpathy)
    assert not splits._is_official(read_listing(real_data / "coco_small"))


def test_every_table_on_an_invented_split_says_so_each_time(workspace, bench):
    write_set(workspace / "set", {f"{n}.png": n for n in range(20)})
    on_set = [*QUICK, "--set=data.path=set"]
    for _ in range(2):
        trained = bench("train", "fpdt", *on_set, "--json").json
        assert "seeded 80/10/10 split" in " ".join(trained["notes"])
    assert "seeded 80/10/10" in bench("train", "fpdt", *on_set).out
    assert "seeded 80/10/10" in bench("score", trained["run"]).out
    assert "seeded 80/10/10" in bench("ablate", "--grid=t=0.6", *on_set).out
    (folder,) = workspace.glob("reports/sweeps/*")
    for pattern in ("index.html", "*.csv", "*.md", "*.tex", "runs/*.html", "datasets/*.html"):
        assert "seeded 80/10/10" in next(folder.glob(pattern)).read_text(), pattern


@pytest.mark.parametrize("count", [20, 8])
def test_a_study_of_files_alone_scores_them_as_score_does(workspace, bench, count):
    folder = write_set(workspace / "set", {f"{n}.png": n for n in range(20)})
    for name in "ab":
        captions = {f"{n}.png": f"a thing {n if name == 'a' else n % 3}" for n in range(count)}
        (workspace / f"{name}.json").write_text(json.dumps(captions))
    study = "title: T\nset: {data.path: set}\nrows: [{predictions: a.json}, {predictions: b.json}]"
    (workspace / "ablations/mine.yaml").write_text(study)

    row, _ = bench("ablate", "mine", "--json").json
    alone = api.score("a.json", folder)
    assert row["scores"] == pytest.approx(alone.scores)
    assert row["signatures"] == [f"{alone.signature}|outside"]
    assert "seeded" not in " ".join(row["notes"])


@pytest.mark.long
def test_a_datasets_doubt_stops_every_command_until_it_is_overridden(workspace, bench):
    write_set(workspace / "set", {f"{n}.png": n for n in range(20)}, caption="<start> a {} <end>")
    train = ["train", "fpdt", *QUICK, "--set=data.path=set"]
    for command in (["data", "set"], train, train):
        refused = bench(*command)
        assert (refused.status, "hold markers" in refused.err) == (2, True)
    assert "hold markers" in bench("data", "set", "--as-is", "--json").json["problems"][1]
    for override in ("--as-is", "--set=data.as_is=true"):
        trained = bench(*train, override, "--json").json
        assert trained["signatures"]["test"].endswith("|as-is")
    assert bench("score", trained["run"], "--json").json["signature"].endswith("|as-is")


def test_captions_that_were_misread_are_no_dataset(tmp_path, bench):
    lines = [f"{n}.jpg,一个 红色 的 水壶 放在 桌子 上" for n in range(5)]
    (tmp_path / "captions.csv").write_bytes("\n".join(["image,caption", *lines]).encode("gbk"))
    refused = bench("data", tmp_path)
    assert (refused.status, "was read as windows-1252" in refused.err) == (2, True)


def write_shards(folder, names):
    (folder / "data").mkdir(parents=True)
    for number, name in enumerate(names):
        photo = io.BytesIO()
        picture(number).save(photo, "PNG")
        cell = {"bytes": photo.getvalue(), "path": f"{number}.png"}
        pd.DataFrame({"image": [cell], "caption": ["a thing"]}).to_parquet(
            folder / f"data/{name}.parquet"
        )
    return folder


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize(
    ("third", "outcome"),
    [
        ("restval-00000-of-00001", "2 train, 1 test"),
        ("extra-00000-of-00001", "captions in data/extra-00000-of-00001.parquet"),
        ("validation-00000-of-00002", "lacks 1 of its numbered files: validation-00001-of-00002"),
    ],
)
def test_no_file_of_a_dataset_is_left_unread_in_silence(tmp_path, bench, third, outcome):
    folder = write_shards(tmp_path / "set", ["train-00000-of-00001", "test-00000-of-00001", third])
    found = bench("data", folder)
    assert outcome in found.out + found.err
    assert found.status == (0 if third.startswith("restval") else 2)


@pytest.mark.usefixtures("cache")
def test_a_cut_photo_from_a_parquet_file_is_unpacked_again(tmp_path):
    folder = write_shards(tmp_path / "set", ["train", "val", "test"])
    before = prepared(folder)
    photo = next(tmp_path.glob("cache/captionbench/photos/*/*.png"))
    photo.write_bytes(photo.read_bytes()[:50])
    assert prepared(folder) == before


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_a_photo_that_would_be_nearly_black_is_refused(tmp_path, bits):
    ramp = np.linspace(0, 2**bits - 1, 64).astype(np.uint16).reshape(8, 8)
    Image.fromarray(ramp).save(tmp_path / "scan.png")
    if bits == 16:
        assert np.asarray(open_image(tmp_path / "scan.png")).max() == 255
    else:
        with pytest.raises(api.UserError, match="nearly black"):
            open_image(tmp_path / "scan.png")


def test_a_stray_cell_in_a_workbook_is_named(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["image", "caption"])
    workbook.active.append(["1.jpg", "a dog"])
    workbook.active["XFD1048576"] = "x"
    workbook.save(tmp_path / "set.xlsx")
    with pytest.raises(api.UserError, match="row 1048576 has a cell past the limit"):
        read_listing(tmp_path / "set.xlsx")


@pytest.mark.parametrize("depth", [40, 900, 5000])
def test_deeply_nested_json_is_refused_with_the_limit(tmp_path, bench, depth):
    (tmp_path / "set.json").write_text(
        '[{"image": "1.jpg", "caption": ' + "[" * depth + "]" * depth + "}]"
    )
    refused = bench("data", tmp_path / "set.json")
    assert (refused.status, "limit of 32 levels" in refused.err) == (2, True)


def test_evaluate_takes_the_data_of_another_profile_that_is_named(workspace, bench):
    run = bench("train", "fpdt", *QUICK, "--json").json["run"]
    write_set(workspace / "data/flickr8k", {f"{n}.png": n for n in range(20)})
    assert "|images:2|" in bench("evaluate", run, "--profile=flickr8k", "--json").json["signature"]
    assert "|images:6|" in bench("evaluate", run, "--json").json["signature"]
