"""Tables, JSON Lines, lists and sidecar files, as datasets and as predictions."""

import json

import pytest
from PIL import Image

from bench.data.readers import read_listing
from bench.errors import UserError
from bench.scoring.files import read_predictions

CLEAN = {"1": ["A dog, running", 'A "café" sign'], "b_2": ["NA"]}
CSV = 'image,caption\n1.jpg,"A dog, running"\n1.jpg,"A ""café"" sign"\nb_2.jpg,NA\n'
ROWS = [(f"{name}.jpg", text) for name, texts in CLEAN.items() for text in texts]
FORMS = {
    "csv": CSV,
    "crlf and empty rows": CSV.replace("\n", "\r\n\r\n,\r\n"),
    "title": f"My captions, 2026\nsep=,\n\n{CSV}",
    "header case": CSV.replace("image,caption", "Image Name, CAPTION "),
    "header twice": CSV + "image,caption\n",
    "no header": CSV.partition("\n")[2],
    "semicolons": "image;caption;\n" + "".join(f"{name};{text};\n" for name, text in ROWS),
    "tabs": "caption\tfilename\n" + "".join(f"{text}\t{name}\n" for name, text in ROWS),
    "row numbers": "id,image_id,text\n" + '7,1.0,"A dog, running"\n8,1.0,A "café" sign\n9,b_2,NA\n',
    "wide": 'image,caption_1,caption_2\n1.jpg,"A dog, running",A "café" sign\nb_2.jpg,NA,\n',
    "flickr30k": "image_name| comment_number| comment\n"
    '1.jpg| 0| A dog, running\n1.jpg| 1   A "café" sign\nb_2.jpg| 0| NA\n',
    "tokens": "".join(f"{name}#0\t{text}\n" for name, text in ROWS),
    "tokens from a spreadsheet": CSV.partition("\n")[2].replace(".jpg", ".jpg#0"),
    "json lines": "".join(json.dumps({"file_name": n, "text": t}) + "\r\n" for n, t in ROWS),
    "flat list": json.dumps([{"image_id": name, "caption": text} for name, text in ROWS]),
    "blip": json.dumps(
        [{"image": f"val/{n}.jpg", "caption": t} for n, t in CLEAN.items()], indent=1
    ),
    "map": json.dumps(CLEAN),
}


def write(folder, text, name="file.txt", encoding="utf-8"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def captions(path):
    return {key: image.captions for key, image in read_listing(path).images.items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(tmp_path, form, encoding):
    assert captions(write(tmp_path, FORMS[form], encoding=encoding)) == CLEAN


def test_quotation_marks_and_line_breaks_inside_captions(tmp_path):
    bars = 'image|caption\n1.jpg| " Stop " it says\n2.jpg| an " open one\n'
    assert captions(write(tmp_path, bars)) == {"1": ['" Stop " it says'], "2": ['an " open one']}
    commas = 'image,caption\n1.jpg,"two\nlines"\n2.jpg,a\fb\u2028c\n'
    assert captions(write(tmp_path, commas)) == {"1": ["two\nlines"], "2": ["a\fb\u2028c"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,caption\n1.jpg,a\n2.jpg,one, two\n", "line 3 has more cells"),
        ("image,caption\n1.jpg,a\n\n2.jpg\n", "line 4 has fewer cells"),
        ('image,caption\n1.jpg,"open\n2.jpg,b\n', "line 2 has a stray quotation"),
        ('image,caption\n1.jpg,"open\n2.jpg,b"\n', "line 2 opens a quotation"),
        ("image,caption\n,a\n", "line 2 names no image"),
        ("image,image,caption\n1,2,a\n", "Two columns are named 'image'"),
        ("image,caption,split\n1.jpg,a,train\n1.jpg,b,test\n", "1.jpg is in two splits"),
        ("image,caption,split\n1.jpg,a,holdout\n", "line 2: the split 'holdout'"),
        ("image,caption\na/1.jpg,a\nb/1.jpg,b\n", "would both have the id 1"),
        ("image,split\n1.jpg,train\n", "needs a header"),
        ("1.jpg#0\ta\n1.jpg#1\tb\tchecked\n", "line 2: expected"),
        ("photo,words\n1,a\n", "needs a header"),
        (
            '{"image": 1, "caption": "a"}\n{"image": 2, "caption": "b"}\n{"ima',
            "line 3 is not valid",
        ),
        ('[{"image_id": 1, "caption": 5}]', "item 1 has a caption that is not text"),
        ("", "is empty"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_listing(write(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        'image_id,caption\n42,"a, b"\n7,\n',
        '{"image_id": "7", "caption": ""}\n{"image_id": 42, "caption": "a, b"}\n',
        '{"COCO_val2014_000000000042.jpg": ["a, b"], "007": ""}',
        '{"annotations": [{"id": 1, "image_id": 42, "caption": "a, b"},'
        ' {"image_id": 7, "caption": ""}]}',
    ],
)
def test_forms_of_predictions(tmp_path, text):
    assert read_predictions(write(tmp_path, text)) == {"42": "a, b", "7": ""}


def test_files_named_for_their_splits(tmp_path):
    for number, split in enumerate(["train", "val", "test"]):
        item = {"image": f"{number}.jpg", "caption": "a", "image_id": f"coco_{number}"}
        write(tmp_path, json.dumps([item]), f"coco_karpathy_{split}.json")
    found = {key: image.split for key, image in read_listing(tmp_path).images.items()}
    assert found == {"0": "train", "1": "val", "2": "test"}


def test_images_with_text_files_beside_them(tmp_path, bench):
    for name, text in {"train/é 1": "A dog\r\n\r\nA cat", "val/2": "A bus", "test/3": ""}.items():
        Image.new("L", (4, 4), len(text)).save(
            write(tmp_path, text, f"{name}.txt").with_suffix(".PNG")
        )
    assert captions(tmp_path) == {"é 1": ["A dog", "A cat"], "2": ["A bus"], "3": []}
    assert bench("data", tmp_path, "--json").json == {
        "images": {"train": 1, "val": 1, "test": 1},
        "captions": 3,
        "problems": ["1 images have no captions: test/3.PNG."],
    }


def test_kaggles_file_has_the_official_captions(real_data):
    kaggle = captions(real_data / "formats/kaggle_captions.txt")
    official = read_listing(real_data / "flickr8k")
    official = {key: image.captions for key, image in official.images.items()} | official.unsplit
    assert len(kaggle) == 200
    assert kaggle == {key: [text.strip() for text in official[key]] for key in kaggle}


def test_blips_list_has_the_karpathy_references(real_data):
    blip = captions(real_data / "formats/blip_karpathy_test.json")
    assert blip["391895"] == captions(real_data / "formats/karpathy")["391895"]
