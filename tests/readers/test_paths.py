"""A column option takes a path into a record."""

import json
import shlex

import pandas as pd
import pytest

from bench.errors import UserError
from bench.readers.columns import Wanted
from bench.readers.datasets import read_listing
from bench.readers.predictions import read_predictions
from tests.helpers.captions import write, write_karpathy

ROWS = [
    {
        "id": number,
        "doc": {"image_id": 7 + number, "part": part, "answers": [f"a {thing}", f"one {thing}"]},
        "resps": [[f"the {thing}", "a second try"]],
    }
    for number, (thing, part) in enumerate([("dog", "train"), ("bus", "val")])
]


def write_rows(folder, rows, kind="json"):
    path = folder / f"rows.{kind}"
    if kind == "parquet":
        pd.DataFrame(rows).to_parquet(path)
    elif kind == "jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        path.write_text(json.dumps({"data": rows} if kind == "wrapped" else rows))
    return path


def predicted(path, image=None, caption=None):
    found = read_predictions(path, Wanted("predictions", image, caption))
    return dict(zip([name.main for name in found.names], found.captions, strict=True))


def listed(path, *named, role="dataset"):
    images = read_listing(path, Wanted(role, *named)).images
    return {key: (image.split, image.captions) for key, image in images.items()}


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("kind", ["json", "jsonl", "wrapped", "parquet"])
def test_every_column_may_be_a_path(tmp_path, kind, count):
    path = write_rows(tmp_path, ROWS[:count], kind)
    dataset = [("7", ("train", ["a dog", "one dog"])), ("8", ("val", ["a bus", "one bus"]))]
    assert listed(path, "doc.image_id", "doc.answers", "doc.part") == dict(dataset[:count])
    predictions = [("7", "the dog"), ("8", "the bus")]
    assert predicted(path, "doc.image_id", "resps[0][0]") == dict(predictions[:count])


def test_the_commands_take_paths(tmp_path, bench):
    path = write_rows(tmp_path, ROWS, "jsonl")
    images = ["--pred-image-column=doc.image_id", "--ref-image-column=doc.image_id"]
    texts = ["--pred-column=doc.answers[1]", "--ref-column=doc.answers"]
    scored = bench("score", path, "--refs", path, *images, *texts, "--no-meteor", "--json")
    assert scored.json["scores"]["ROUGE-L"] == 100
    assert "predictions from 'doc.answers[1]', images from 'doc.image_id'" in scored.err
    columns = [
        "--image-column=doc.image_id",
        "--caption-column=resps[0]",
        "--split-column=doc.part",
    ]
    found = bench("data", path, *columns, "--json").json
    assert (found["images"], found["captions"]) == ({"train": 1, "val": 1}, 4)


def test_a_columns_own_name_wins_and_a_loose_spelling_does_not_hide_a_path(tmp_path):
    row = {"id": 1, "a": {"b": "nested"}, "a.b": "literal", "c": ["item"], "c_0": "loose"}
    path = write_rows(tmp_path, [row | {"Text (en)": "spelled"}])
    found = [predicted(path, None, name)["1"] for name in ("a.b", "c[0]", "C 0", "text (EN)")]
    assert found == ["literal", "item", "loose", "spelled"]


def test_a_path_is_no_usual_name(tmp_path):
    row = {"image": {"path": ["x/1.jpg"]}, "image_path": "2.jpg", "caption": ["a", "b"]}
    assert listed(write_rows(tmp_path, [row]), "image.path", "caption[*]") == {
        "1": (None, ["a", "b"])
    }


def test_a_file_name_beside_a_nested_id_says_where_the_picture_is(tmp_path):
    rows = [{"doc": {"id": n, "file_name": f"{n + 1}.png"}, "caption": "a"} for n in range(2)]
    images = read_listing(write_rows(tmp_path, rows), Wanted(image="doc.id")).images
    assert {key: image.file for key, image in images.items()} == {"0": "1.png", "1": "2.png"}


def test_a_filter_picks_the_turns_of_a_chat(tmp_path):
    turns = [{"from": "human", "value": "Say it"}, {"from": "gpt", "value": "a dog"}]
    path = write_rows(tmp_path, [{"image": "1.jpg", "turns": turns}])
    assert listed(path, None, "turns[?from=='gpt'].value") == {"1": (None, ["a dog"])}


def test_tokens_can_be_joined(tmp_path):
    path = write_rows(tmp_path, [{"id": 1, "tokens": ["a", "dog"]}])
    assert predicted(path, None, "join(' ', tokens)") == {"1": "a dog"}


def test_a_coco_files_annotations_and_images_take_paths(tmp_path):
    content = {
        "images": [{"id": 1, "file_name": "2.jpg", "meta": {"part": "val"}}],
        "annotations": [{"image_id": 1, "text": {"en": "a dog", "de": "ein Hund"}}],
    }
    path = write(tmp_path, json.dumps(content))
    assert listed(path, None, "text.de", "meta.part") == {"1": ("val", ["ein Hund"])}


def test_a_path_that_karpathys_format_would_ignore_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"fields are fixed\. Drop --caption-column"):
        listed(write_karpathy(tmp_path), None, "sentences[0].raw")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("doc.answer", "finds nothing"),
        ("docs.answers", "finds nothing"),
        ("resps[5]", "finds nothing"),
        ("resps[*].text", "finds nothing"),
        ("resps[0", "as a path it fails"),
        ("resps[::0]", "as a path it fails"),
        ("nothing(resps)", "as a path it fails"),
        ("answers", "has no column 'answers'"),
    ],
)
def test_a_wrong_path_shows_what_the_record_has(tmp_path, path, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        predicted(write_rows(tmp_path, ROWS), None, path)
    assert "--pred-column" in str(refusal.value)
    assert "doc.image_id, doc.part, doc.answers, resps[0]." in str(refusal.value)


def test_a_row_that_lacks_the_path_is_named(tmp_path):
    path = write_rows(tmp_path, [*ROWS, {"id": 2, "resps": []}])
    with pytest.raises(UserError, match="item 3 has a caption that is not text"):
        predicted(path, None, "resps[0][0]")
    with pytest.raises(UserError, match="item 3 names no image"):
        predicted(path, "doc.image_id", "resps")


@pytest.mark.parametrize(
    ("row", "part", "advised"),
    [
        ({"doc": {"image_id": 1}, "caption": "a dog"}, "image", "doc.image_id"),
        ({"image_path": ["1.jpg", "2.jpg"], "caption": "a dog"}, "image", "image_path[0]"),
        ({"id": 1, "x": {"ask": "say it", "pred": "a dog"}}, "caption", "x.pred"),
        ({"id": 1, "output": {"en-GB": "a dog"}}, "caption", 'output."en-GB"'),
    ],
)
def test_a_nested_layout_is_refused_with_a_path_that_works(tmp_path, row, part, advised):
    path = write_rows(tmp_path, [row])
    with pytest.raises(UserError) as refusal:
        predicted(path)
    assert f" {shlex.quote(advised)} gives" in str(refusal.value)
    assert list(predicted(path, **{part: advised}).values()) == ["a dog"]


@pytest.mark.parametrize("summary", [{"CIDEr": 1.0}, "my model"])
def test_rows_beside_a_summary_are_refused_with_the_path_to_them(tmp_path, summary):
    rows = [{"image_id": 1, "caption": "a dog"}, {"image_id": 2, "caption": "a bus"}]
    path = write(tmp_path, json.dumps({"summary": summary, "mine": rows}))
    with pytest.raises(UserError, match=r"--pred-column 'mine\[\*\]\.caption'"):
        predicted(path)
    for image in (None, "mine[*].image_id"):
        assert predicted(path, image, "mine[*].caption") == {"1": "a dog", "2": "a bus"}


def test_predictions_never_stand_in_for_nested_references(tmp_path):
    path = write_rows(tmp_path, [{"id": 1, "prediction": "a cat", "doc": {"gt": ["a dog"]}}])
    with pytest.raises(UserError, match=r"--ref-column doc\.gt gives"):
        listed(path, role="references")
