"""Which columns are read for what, and which rows a dataset itself disowns."""

import json
from unittest.mock import ANY

import pandas as pd
import pytest
from PIL import Image

import bench as api
from bench.errors import UserError
from bench.readers.columns import Wanted
from bench.readers.datasets import read_listing
from bench.readers.predictions import read_predictions
from tests.helpers.captions import captions, write

THREE = ["train", "validation", "test"]


def references(path, **named):
    images = read_listing(path, Wanted("references", **named)).images
    return [caption for image in images.values() for caption in image.captions]


def splits(path, **named):
    return [image.split for image in read_listing(path, Wanted(**named)).images.values()]


@pytest.mark.parametrize(
    ("truth", "predicted"),
    [
        ("caption", "prediction"),
        ("caption", "Generated Caption"),
        ("text", "pred"),
        ("caption", "model_output"),
        ("ground_truth", "caption"),
        ("references", "caption"),
        ("captions", "caption"),
        ("gt_caption", "predicted_caption"),
        ("reference", "hypothesis"),
    ],
)
@pytest.mark.parametrize("kind", ["csv", "json"])
def test_one_file_serves_as_predictions_and_as_references(tmp_path, capfd, kind, truth, predicted):
    frame = pd.DataFrame({"image_id": 1, truth: ["a", "b"], predicted: "c", "pred_score": 0.5})
    text = frame.to_csv(index=False) if kind == "csv" else frame.to_json(orient="records")
    path = write(tmp_path, text)
    assert (references(path), read_predictions(path).captions) == (["a", "b"], ["c"])
    assert f"took the predictions from {predicted!r}" in capfd.readouterr().err


def test_an_item_without_its_prediction_does_not_fall_back_on_the_truth(tmp_path):
    items = [{"id": 1, "caption": "a", "prediction": "b"}, {"id": 2, "caption": "c"}]
    with pytest.raises(UserError, match="item 2 has a caption that is not text"):
        read_predictions(write(tmp_path, json.dumps(items)))


def test_options_name_the_columns_and_the_message_names_the_options(tmp_path, bench):
    rows = "".join(f"p{n},a thing{n} is here,a thing{n} is here,no thing{n}\n" for n in range(3))
    path = write(tmp_path, f"My title\nkey,wanted,blip,ours\n{rows}")
    images = ["--pred-image-column=key", "--ref-image-column=key"]
    refused = bench("score", path, "--refs", path, *images)
    assert refused.status == 2
    assert "'key', 'wanted', 'blip', 'ours'. Pick one with --pred-column" in refused.err
    assert "no column 'our'" in bench("score", path, *images, "--pred-column=our").err

    named = ["--refs", path, *images, "--ref-column=wanted", "--pred-column=blip", "--json"]
    assert bench("score", path, *named).json["scores"]["ROUGE-L"] == 100
    compared = bench("compare", path, path, *named, "--pred-column=ours").json
    assert compared["ROUGE-L"]["difference"] > 50
    found = bench("data", path, "--image-column=key", "--caption-column=ours", "--json")
    assert found.json["captions"] == 3
    assert "took the captions from 'ours', images from 'key'. Not used: 'wanted'" in found.err


def test_a_profile_and_a_studys_row_name_columns_too(workspace, bench):
    (listing,) = workspace.glob(".store/local/demo/*/dataset_demo.json")
    images = json.loads(listing.read_text())["images"]
    rows = [(i["filename"], i["sentences"][0]["raw"], i["split"]) for i in images]
    pd.DataFrame(rows, columns=["pic", "words", "part"]).to_csv("mine.csv")
    study = "title: T\nrows: [{predictions: mine.csv, column: words, image_column: pic}]"
    (workspace / "ablations/mine.yaml").write_text(study)
    typed = [
        "path=mine.csv",
        f"images={listing.parent}",
        "image_column=pic",
        "caption_column=words",
    ]
    outcome = bench("ablate", "mine", *(f"--set=data.{value}" for value in typed))
    assert "(16 train, 6 val, 6 test images)" in outcome.out
    (page,) = workspace.glob("reports/sweeps/*/index.html")
    for text in (outcome.out, page.read_text()):
        assert "6 of 6 predictions in mine.csv equal one of their references" in text


@pytest.mark.parametrize(
    ("column", "value"),
    [("generated", "True"), ("pred", "dog"), ("output", "out/1.png"), ("reference", "SKU-1")],
)
def test_a_column_that_holds_no_captions_does_not_displace_those(tmp_path, column, value):
    path = write(tmp_path, f"image,caption,{column}\n1.jpg,a dog runs,{value}\n")
    assert read_predictions(path).captions == references(path) == ["a dog runs"]


def test_predictions_never_stand_in_for_references_of_an_unknown_name(tmp_path):
    path = write(tmp_path, "image,target,prediction\n1.jpg,a dog runs,a cat sits\n")
    with pytest.raises(UserError, match="Pick one with --ref-column"):
        references(path)


def test_sentences_of_an_unknown_name_beside_the_predictions_stop_the_command(tmp_path):
    path = write(tmp_path, "image,prompt,caption,blip\n1.jpg,say it,a dog runs,a cat sits\n")
    with pytest.raises(api.UserError, match=r"column 'blip' holds sentences too.*--pred-column"):
        api.score(path, {"1.jpg": ["a cat sits"]})
    assert api.score(path, {"1.jpg": ["a cat sits"]}, pred_column="blip").scores["ROUGE-L"] == 100


@pytest.mark.parametrize(
    "content",
    [
        {"annotations": [{"id": 1, "caption": "b"}], "predictions": [{"id": 1, "caption": "a"}]},
        {"model": "mine", "predictions": {"1": "a"}},
        {"model": "mine", "captions": [{"image_id": 1, "caption": "a"}]},
        {"overall": {"CIDEr": 1.0}, "imgToEval": {"1": {"image_id": 1, "caption": "a"}}},
        {"1.jpg": {"id": 2, "caption": "a"}},
        ",caption\n1.jpg,a\n",
    ],
)
def test_predictions_as_other_tools_save_them(tmp_path, content):
    found = read_predictions(
        write(tmp_path, json.dumps(content) if isinstance(content, dict) else content)
    )
    assert ([name.main[0] for name in found.names], found.captions) == (["1"], ["a"])


def test_the_named_image_column_alone_identifies_an_image(tmp_path):
    path = write(tmp_path, "id,image,thumb,caption\n0,1.jpg,t/9.jpg,a\n")
    (image,) = read_listing(path, Wanted(image="thumb")).images.values()
    assert (image.file, image.given_id) == ("t/9.jpg", None)


@pytest.mark.parametrize("path", [None, "image.jpg"])
def test_a_pictures_own_path_is_used_only_if_it_names_it(tmp_path, path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    frame = pd.DataFrame({"filename": ["a.jpg", "b.jpg"], "caption": ["a", "b"]})
    frame["image"] = [{"bytes": data, "path": path} for data in (b"1", b"2")]
    frame.set_index("filename", drop=False).to_parquet(tmp_path / "a.parquet")
    assert captions(tmp_path / "a.parquet") == {"a": ["a"], "b": ["b"]}


@pytest.mark.parametrize("column", ["filepath", "subset"])
def test_a_files_name_outranks_a_column_that_only_looks_like_splits(tmp_path, column):
    write(tmp_path, f"image,caption,{column}\n1.jpg,a,train2014\n2.jpg,a,val2014\n", "train.csv")
    write(tmp_path, f"image,caption,{column}\n3.jpg,a,val2014\n", "test.csv")
    write(tmp_path, "image,caption\n4.jpg,a\n", "predictions_test.csv")
    assert splits(tmp_path) == ["test", "train", "train"]
    assert read_listing(tmp_path).doubts == []  # a model's output is no part of the dataset


def test_flickrs_lists_split_kaggles_table_too(tmp_path):
    for number, split in enumerate(["train", "dev", "test"]):
        write(tmp_path, f"{number}.jpg\n", f"Flickr_8k.{split}Images.txt")
    path = write(tmp_path, "image,caption\n0.jpg,a\n1.jpg,b\n2.jpg,c\n")
    found = {image.captions[0]: image.split for image in read_listing(path).images.values()}
    assert found == {"a": "train", "b": "val", "c": "test"}


def test_no_sheet_and_no_cell_of_a_workbook_is_dropped_in_silence(tmp_path):
    with pd.ExcelWriter(tmp_path / "sheets.xlsx") as book:
        pd.DataFrame({"image": ["1.jpg"], "caption": "a"}).to_excel(book, sheet_name="train")
        pd.DataFrame({"what": ["2.jpg"], "words": "a"}).to_excel(book, sheet_name="test")
    with pytest.raises(UserError, match="the sheet test has no header"):
        splits(tmp_path / "sheets.xlsx")
    rows = [["image", "caption", None], ["1.jpg", "a", "b"]]
    pd.DataFrame(rows).to_excel(tmp_path / "wide.xlsx", header=False, index=False)
    with pytest.raises(UserError, match="row 2 has more cells"):
        splits(tmp_path / "wide.xlsx")


def test_two_columns_of_predictions_leave_a_choice(tmp_path):
    with pytest.raises(UserError, match=r"several predictions .*--pred-column"):
        read_predictions(write(tmp_path, "image,prediction,generated\n1.jpg,a,b\n"))


@pytest.mark.parametrize("name", ["split", "Set", "subset", "partition", "whatever"])
def test_a_split_column_of_any_name_is_taken(tmp_path, name):
    rows = "".join(f"{n}.jpg,a,{split}\n" for n, split in enumerate(THREE))
    path = write(tmp_path, f"image,caption,{name}\n{rows}")
    assert splits(path) == ["train", "val", "test"]
    assert splits(path, split="none") == [None] * 3


def test_a_column_that_holds_no_splits_is_not_taken_for_them(tmp_path):
    path = write(tmp_path, "image,caption,subset,label\n1.jpg,a,cars,train\n2.jpg,b,rail,train\n")
    assert splits(path) == [None, None]


def test_scoring_needs_no_split(tmp_path):
    path = write(tmp_path, "image,caption,split\n1.jpg,a,in_domain\n2.jpg,b,val\n2.jpg,c,val\n")
    assert references(path) == ["a", "b", "c"]
    with pytest.raises(UserError, match="--split-column none"):
        splits(path)


@pytest.mark.parametrize("part", ["images", "annotations"])
def test_a_coco_file_may_give_splits(tmp_path, part):
    content = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(3)],
        "annotations": [{"image_id": n, "caption": "a"} for n in range(3)],
    }
    content[part] = [item | {"split": s} for item, s in zip(content[part], THREE, strict=True)]
    assert splits(write(tmp_path, json.dumps(content))) == ["train", "val", "test"]


def test_folders_sheets_and_keys_may_give_splits(tmp_path):
    items = {split: [{"image": f"{split}/1.jpg", "caption": "a"}] for split in THREE}
    with pd.ExcelWriter(tmp_path / "sheets.xlsx") as book:
        for number, split in enumerate(THREE):
            pd.DataFrame({"id": [number], "caption": "a"}).to_excel(book, sheet_name=split)
    write(tmp_path, json.dumps(items).replace("/1", "1"), "keys.json")
    write(tmp_path, json.dumps([item for (item,) in items.values()]), "folders.json")
    assert [splits(file) for file in tmp_path.iterdir()] == [["train", "val", "test"]] * 3


def test_a_folder_column_tells_images_apart(tmp_path):
    path = write(tmp_path, "folder,filename,caption\ncats,1.jpg,a\ndogs,1.jpg,b\n")
    assert captions(path) == {"cats/1.jpg": ["a"], "dogs/1.jpg": ["b"]}


def test_hugging_faces_image_folders(tmp_path, bench):
    for number, split in enumerate(THREE):
        write(tmp_path, '{"file_name": "0.png", "text": "a"}', f"{split}/metadata.jsonl")
        Image.new("L", (2, 2), number).save(tmp_path / split / "0.png")
    assert bench("data", tmp_path, "--json").json == {
        "images": {"train": 1, "val": 1, "test": 1},
        "captions": 3,
        "problems": [],
        "words": ANY,
        "notes": ANY,
    }


@pytest.mark.parametrize("kind", ["coco", "csv"])
def test_rejected_references_are_left_out_and_counted(tmp_path, bench, kind):
    kept = [(n, f"a thing{n} is here", False, False) for n in (0, 1)]
    flagged = [(0, "spam", True, False), (1, "too blurred", False, True), (2, "spam", True, True)]
    frame = pd.DataFrame(kept + flagged)
    frame.columns = ["image_id", "caption", "is_rejected", "is_precanned"]
    coco = {"images": [{"id": n} for n in range(3)], "annotations": frame.to_dict("records")}
    path = write(tmp_path, json.dumps(coco) if kind == "coco" else frame.to_csv())
    predictions = write(tmp_path, json.dumps({0: "spam", 1: "too blurred", 2: "a"}), "p.json")
    outcome = bench("score", predictions, "--refs", path, "--as-is", "--json")
    assert (outcome.json["images"], outcome.json["scores"]["ROUGE-L"]) == (2, 0)
    assert "Left out 3 captions" in outcome.err
    assert "Left out 1 images whose references are all rejected" in outcome.err
