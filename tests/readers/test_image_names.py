"""An image has the id and the file name that its listing gives, whatever numbers are in them."""

import csv
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import bench as api
from bench.config.settings import DataSettings
from bench.data.prepare import locate_images, prepare
from bench.errors import UserError
from bench.features.importing import Imported
from bench.readers.columns import Wanted
from bench.readers.datasets import read_listing
from bench.readers.matching import ImageIndex
from bench.readers.predictions import mapped_captions, read_predictions
from bench.reporting.wording import doubt_cause
from bench.store.store import Store

THINGS = ["kettle", "ladder", "canoe", "tractor", "lantern", "barrow"]
SPLITS = ["train", "train", "train", "val", "test", "test"]


class Picture(NamedTuple):
    id: int
    file: str
    number: int
    """Its grey level, and its place in THINGS."""

    @property
    def references(self):
        return [f"a {THINGS[self.number]} stands here", f"one {THINGS[self.number]} by a wall"]

    @property
    def prediction(self):
        return f"a {THINGS[self.number]} " + "stands by a wall"[: 6 + 2 * self.number]


def shifted(files="{}.png"):
    """As in UCM and Sydney: the image with the id n is the file n + 1."""
    return [Picture(n, files.format(n + 1), n) for n in range(6)]


def rows(pictures):
    return [(picture, text) for picture in pictures for text in picture.references]


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


def coco(folder, pictures):
    images = [{"id": p.id, "file_name": p.file, "split": SPLITS[p.number]} for p in pictures]
    annotations = [
        {"id": n, "image_id": p.id, "caption": text} for n, (p, text) in enumerate(rows(pictures))
    ]
    return write_json(folder / "captions.json", {"images": images, "annotations": annotations})


def karpathy(folder, pictures, key="imgid"):
    images = [
        {
            key: p.id,
            "filename": p.file,
            "split": SPLITS[p.number],
            "sentences": [{"raw": text} for text in p.references],
        }
        for p in pictures
    ]
    return write_json(folder / "dataset_x.json", {"images": images})


def karpathy_coco(folder, pictures):
    return karpathy(folder, pictures, "cocoid")


def table(folder, pictures, key="image_id"):
    with (folder / "captions.csv").open("w", newline="") as file:
        lines = [[p.id, p.file, text] for p, text in rows(pictures)]
        csv.writer(file).writerows([[key, "file_name", "caption"], *lines])
    return folder / "captions.csv"


def table_with_plain_id(folder, pictures):
    return table(folder, pictures, "id")


def json_lines(folder, pictures):
    items = [{"image": p.file, "image_id": p.id, "captions": p.references} for p in pictures]
    (folder / "captions.jsonl").write_text("\n".join(map(json.dumps, items)))
    return folder / "captions.jsonl"


def parquet(folder, pictures):
    pd.read_csv(table(folder, pictures)).to_parquet(folder / "captions.parquet")
    return folder / "captions.parquet"


def excel(folder, pictures):
    pd.read_csv(table(folder, pictures)).to_excel(folder / "captions.xlsx", index=False)
    return folder / "captions.xlsx"


def tokens(folder, pictures):
    (folder / "x.token").write_text("".join(f"{p.file}#0\t{text}\n" for p, text in rows(pictures)))
    return folder / "x.token"


def spaced_lines(folder, pictures):
    (folder / "x.txt").write_text("".join(f"{p.file} {text}\n" for p, text in rows(pictures)))
    return folder / "x.txt"


def by_name(folder, pictures):
    return write_json(folder / "map.json", {p.file: p.references for p in pictures})


def sidecars(folder, pictures):
    for picture in pictures:
        (folder / f"images/{picture.file}.txt").write_text("\n".join(picture.references))
    return folder / "images"


WITH_IDS = [coco, karpathy, karpathy_coco, table, table_with_plain_id, json_lines, parquet, excel]
WITHOUT_IDS = [tokens, spaced_lines, by_name, sidecars]


def write(folder, writer, pictures):
    """The pictures lie in a folder that the listing does not name, so they must be looked for."""
    for picture in pictures:
        path = folder / "images" / picture.file
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), picture.number).save(path, "PNG")
    return writer(folder, pictures)


@st.composite
def namings(draw):
    """Ids and file numbers from one small range, so that they overlap in every way."""
    ids = draw(st.lists(st.integers(0, 7), min_size=6, max_size=6, unique=True))
    folders = draw(st.sampled_from([[""], ["cats/", "dogs/"]]))
    file = st.builds(
        lambda folder, form, number: folder + form.format(number),
        st.sampled_from(folders),
        st.sampled_from(["{}.png", "{}.jpg", "{:03}.png", "COCO_val2014_{:012}.jpg", "p{}.png"]),
        st.integers(0, 7),
    )
    files = draw(st.lists(file, min_size=6, max_size=6, unique=True))
    return [Picture(ids[n], files[n], n) for n in draw(st.permutations(range(6)))]


@pytest.mark.parametrize("writer", WITH_IDS + WITHOUT_IDS)
@settings(max_examples=25)
@given(pictures=namings())
def test_under_any_names_each_caption_keeps_its_picture_and_its_prediction(writer, pictures):
    with tempfile.TemporaryDirectory() as folder:
        listing = read_listing(write(Path(folder), writer, pictures))
        paths = locate_images(listing, None)
        shown = {key: Image.open(path).getpixel((0, 0)) for key, path in paths.items()}
    numbered = {picture.number: picture for picture in pictures}
    assert sorted(shown.values()) == list(range(6))
    for key, image in listing.images.items():
        assert image.captions == numbered[shown[key]].references

    index = ImageIndex(listing.images.values())
    expected = {key: numbered[number].prediction for key, number in shown.items()}
    for name in ("file", "id") if writer in WITH_IDS else ("file",):
        predictions = mapped_captions({getattr(p, name): p.prediction for p in pictures})
        assert predictions.by_image(index, {}) == expected


@pytest.fixture(scope="module")
def clean_scores():
    pictures = shifted()
    predictions = {THINGS[p.number]: p.prediction for p in pictures}
    return api.score(predictions, {THINGS[p.number]: p.references for p in pictures}).scores


@pytest.mark.parametrize("writer", WITH_IDS + WITHOUT_IDS)
@settings(max_examples=2)
@given(pictures=namings())
def test_under_any_names_the_scores_stay(clean_scores, writer, pictures):
    name = "id" if writer in WITH_IDS else "file"
    with tempfile.TemporaryDirectory() as folder:
        references = write(Path(folder), writer, pictures)
        found = api.score(
            {getattr(p, name): p.prediction for p in pictures}, references, as_is=True
        )
    assert found.scores == pytest.approx(clean_scores)


def matched(path, names):
    listing = read_listing(path, Wanted("references"))
    captions = mapped_captions({name: str(name) for name in names})
    found = captions.by_image(ImageIndex(listing.images.values()), {})
    return [listing.images[key].file for key in found]


def test_an_id_is_the_listings_and_a_clash_is_said(tmp_path, capfd):
    assert matched(karpathy(tmp_path, shifted()), [4, 5]) == ["5.png", "6.png"]
    assert "4 is the id of 5.png, and also the number in" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([3, 4, 5, 6], "does not show which is meant"),  # 6 is no id, so none of them may be
        ([4], "does not show which is meant"),  # as a file's number, it is the whole val split
        (["0.png"], "no references for: 0.png"),
        ([1, "2.png"], "several predictions"),
    ],
)
def test_a_real_clash_is_refused(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        matched(karpathy(tmp_path, shifted()), names)


def test_numbers_in_names_serve_where_they_contradict_nothing(tmp_path):
    pictures = [Picture(n, f"COCO_val2014_{5 + 10 * n:012}.jpg", n) for n in range(6)]
    assert matched(karpathy(tmp_path, pictures), [5, 15, 25]) == [p.file for p in pictures[:3]]


@pytest.mark.parametrize("form", ["{}.0", "{:03}"])
def test_ids_that_a_spreadsheet_has_respelled_are_still_ids(tmp_path, form):
    pictures = [picture._replace(id=form.format(picture.id)) for picture in shifted()]
    assert matched(table(tmp_path, pictures), [2, 3]) == ["3.png", "4.png"]


def test_a_file_with_several_ids_is_named(tmp_path):
    pictures = [Picture(0, "a.png", 0), Picture(1, "a.png", 1)]
    (doubt,) = read_listing(table(tmp_path, pictures)).doubts
    assert (doubt.stops, "1 files have several ids" in doubt_cause(doubt)) == (True, True)


def test_a_folder_tells_images_apart(tmp_path):
    path = write_json(tmp_path / "a.json", {"cats/1": "a cat", "dogs/1": "a dog", "dogs/2": "b"})
    assert matched(path, ["dogs/1", "/mine/cats/1.jpg", 2]) == ["dogs/1", "cats/1", "dogs/2"]
    with pytest.raises(UserError, match="1 could be any of the images cats/1, dogs/1"):
        matched(path, [1])
    with pytest.raises(UserError, match="no references for: cats/2"):
        matched(path, ["cats/2"])


@pytest.mark.parametrize("files", ["{}.png", "cats/{}.png"])
def test_a_missing_picture_is_never_replaced_by_a_neighbour(tmp_path, files):
    path = write(tmp_path, coco, shifted(files))
    (tmp_path / "images" / files.format(3)).unlink()
    if "/" in files:
        write(tmp_path, by_name, shifted("dogs/{}.png"))
    with pytest.raises(UserError, match=r"(?s)1 of 6 images.*3\.png is missing"):
        prepare(DataSettings(path=str(path)), Store(tmp_path / "store"))


@pytest.mark.parametrize(
    ("listed", "present"),
    [("a_1.png", "other/1.png"), ("test/1.png", "train/1.png"), ("1.jpg", "masks/1.png")],
)
def test_nor_by_another_picture_that_has_its_number(tmp_path, listed, present):
    write(tmp_path, by_name, [Picture(1, present, 0), Picture(2, "2.png", 1)])
    path = coco(tmp_path, [Picture(1, listed, 0), Picture(2, "2.png", 1)])
    found = locate_images(read_listing(path), None)
    assert [file.exists() for file in found.values()] == [False, True]


def test_a_column_of_file_names_is_not_read_as_ids(tmp_path):
    index = ImageIndex(read_listing(coco(tmp_path, shifted())).images.values())
    for row in ({"filename": 3}, {"image_id": 3, "file_name": "3.png"}):
        predictions = read_predictions(write_json(tmp_path / "p.json", [row | {"caption": "a"}]))
        assert predictions.by_image(index, {}) == {"2": "a"}


@pytest.mark.parametrize("file", ["4.png", "77.png"])
def test_a_prediction_whose_id_and_file_disagree_is_refused(tmp_path, file):
    predictions = write_json(tmp_path / "p.json", [{"image_id": 1, "image": file, "text": "a"}])
    with pytest.raises(UserError, match=r"the id 1, which the dataset gives to 2\.png"):
        api.score(predictions, coco(tmp_path, shifted()))


@pytest.mark.parametrize("writer", [coco, karpathy])
@pytest.mark.parametrize("name", ["{0.id}", "{0.file}", "{1}"])
def test_feature_files_find_their_images_by_id_by_file_name_or_by_stem(tmp_path, writer, name):
    store = Store(tmp_path / "store")
    dataset = prepare(DataSettings(path=str(write(tmp_path, writer, shifted()))), store)
    (tmp_path / "features").mkdir()
    for picture in shifted():
        file = f"features/{name.format(picture, picture.id + 1)}.npy"
        np.save(tmp_path / file, np.full((1, 2), picture.number))
    read = Imported("grid", tmp_path / "features", 50, store).reader(dataset, range(6))
    shown = [Image.open(file).getpixel((0, 0)) for file in dataset.files]
    assert [read(row)[0, 0] for row in range(6)] == shown


@pytest.mark.long
def test_a_run_and_a_table_match_others_files_by_the_listings_names(workspace, bench):
    pictures = shifted()
    references = write(workspace / "data", karpathy, pictures)
    data = f"--set=data.path={references}"
    trained = bench("train", "fpdt", data, "--json").json
    run, scores = trained["run"], trained["scores"]["test"]
    for writer in (karpathy, coco, by_name):
        other = writer(workspace, pictures)
        assert bench("score", run, "--refs", other, "--json").json["scores"] == pytest.approx(
            scores
        )

    write_json(workspace / "theirs.json", {p.id: p.references[0] for p in pictures[4:]})
    compared = bench("compare", "theirs.json", run, "--json").json
    assert compared["ROUGE-L"]["difference"] == pytest.approx(100 - scores["ROUGE-L"])
    study = "title: T\nsplit: test\nrows: [{predictions: theirs.json}]"
    (workspace / "ablations/mine.yaml").write_text(study)
    assert bench("ablate", "mine", data, "--json").json[0]["scores"]["ROUGE-L"] == 100
