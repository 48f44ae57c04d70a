"""Tables, JSON Lines, lists and sidecar files, as datasets and as predictions."""

import gzip
import json
from unittest.mock import ANY

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bench.config.text import read_text
from bench.errors import UserError
from bench.readers.columns import Wanted
from bench.readers.datasets import read_listing
from bench.readers.matching import ImageIndex
from bench.readers.predictions import mapped_references, read_predictions
from tests.helpers.captions import captions, write

CLEAN = {"1": ["A dog, running", 'A "café" sign'], "b_2": ["NA"]}
CSV = 'image,caption\n1.jpg,"A dog, running"\n1.jpg,"A ""café"" sign"\nb_2.jpg,NA\n'
ROWS = [(f"{name}.jpg", text) for name, texts in CLEAN.items() for text in texts]
FRAME = pd.DataFrame(ROWS, columns=["image", "caption"])
BY_IMAGE = pd.DataFrame({"image": list(CLEAN), "caption": list(CLEAN.values())})
ORIENTS = ("columns", "index", "records", "split", "table", "values")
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
    "pycocoevalcap": json.dumps({n: [{"caption": t, "id": 9} for t in CLEAN[n]] for n in CLEAN}),
    "pairs": json.dumps(ROWS),
    "columns as lists": json.dumps(FRAME.to_dict("list")),
    **{f"pandas {orient}": FRAME.to_json(orient=orient) for orient in ORIENTS},
    "pandas, indexed by image": BY_IMAGE.set_index("image").to_json(),
    "a JSON list in a cell": BY_IMAGE.assign(
        caption=list(map(json.dumps, CLEAN.values()))
    ).to_csv(),
    "a Python list in a cell": BY_IMAGE.to_csv(index=False),
    "a numpy array in a cell": BY_IMAGE.assign(
        caption=list(map(np.array, CLEAN.values()))
    ).to_csv(),
    "id, tab, caption": "".join(f"{name[:-4]}\t{text}\n" for name, text in ROWS),
    "id, space, caption": "".join(f"{name[:-4]} {text}\n" for name, text in ROWS),
    "tokens without suffixes": "".join(f"{n[:-4]}#{k}\t{t}\n" for k, (n, t) in enumerate(ROWS)),
    "language tags": "".join(f"{name}#enc#0 {text}\n" for name, text in ROWS),
    "textcaps": json.dumps(
        {"data": [{"image_id": n[:-4], "caption_str": t, "reference_strs": ["x"]} for n, t in ROWS]}
    ),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(tmp_path, form, encoding):
    assert captions(write(tmp_path, FORMS[form], encoding=encoding)) == CLEAN


def test_spreadsheets_parquet_and_packed_files_read_as_the_clean_file(tmp_path):
    with pd.ExcelWriter(tmp_path / "title.xlsx") as book:
        pd.DataFrame([["Notes"]]).to_excel(book, sheet_name="Read me", index=False, header=False)
        FRAME.to_excel(book, startrow=2, startcol=1)
    FRAME.to_excel(tmp_path / "bare.XLSX", index=False, header=False, engine="openpyxl")
    FRAME.to_parquet(tmp_path / "rows.parquet")
    BY_IMAGE.set_index("image").to_parquet(tmp_path / "lists.parquet")
    pictures = [{"bytes": b"\xff", "path": name} for name in FRAME["image"]]
    FRAME.assign(image=pictures).to_parquet(tmp_path / "pictures.parquet")
    for form in ("csv", "json lines", "tokens", "map"):
        (tmp_path / f"{form}.gz").write_bytes(gzip.compress(FORMS[form].encode()))
    assert [captions(file) for file in tmp_path.iterdir()] == [CLEAN] * 9


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz"])
def test_a_binary_file_that_is_something_else_is_named(tmp_path, name):
    with pytest.raises(UserError, match=f"{name} is not a (readable|whole)"):
        captions(write(tmp_path, CSV, name))


def test_a_packed_file_meets_the_limit_of_its_content(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a" * 1001))
    assert len(read_text(tmp_path / "a.gz", 1001)) == 1001
    with pytest.raises(UserError, match="unpacks to more than the limit of 1,000"):
        read_text(tmp_path / "a.gz", 1000)


@pytest.mark.parametrize(
    ("encoding", "said"), [("utf-8-sig", ""), ("utf-16", "utf-16le"), ("cp1252", "windows-1252")]
)
def test_an_encoding_other_than_utf8_is_named(tmp_path, capfd, encoding, said):
    assert read_text(write(tmp_path, CSV, encoding=encoding)) == CSV
    warning = capfd.readouterr().err
    assert f"read as {said}" in warning if said else warning == ""


def test_a_caption_in_brackets_is_no_list(tmp_path):
    texts = ['["Stop"] on a sign', "[blurred]", "(a dog)", "('tis a cat)"]
    assert captions(write(tmp_path, json.dumps({"1": texts[0], "2": texts[1:]}))) == {
        "1": texts[:1],
        "2": texts[1:],
    }


def test_quotation_marks_and_line_breaks_inside_captions(tmp_path):
    bars = 'image|caption\n1.jpg| " Stop " it says\n2.jpg| an " open one\n'
    assert captions(write(tmp_path, bars)) == {"1": ['" Stop " it says'], "2": ['an " open one']}
    tabs = 'image\tcaption\n1\t"a dog\n2\t5 by 7"\n'
    assert captions(write(tmp_path, tabs)) == {"1": ['"a dog'], "2": ['5 by 7"']}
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
        ("image,caption,split\n1.jpg,a,holdout\n", "line 2 has the split 'holdout'"),
        ("image_id,image,caption\n1,a/1.jpg,a\n1,b/1.jpg,b\n", "both have the id 1"),
        ("image,caption\n1.jpg,a\ncats/1.jpg,b\n", "may be one image or two"),
        (
            "image,caption\n1.jpg," + "a" * 140_000,
            "line 2 has a cell that is longer than the limit",
        ),
        ("1.jpg#enc#0 a dog\n1.jpg#zhc#0 b\n", "line 2 starts a second language"),
        ("image,caption\n1.jpg,['a dog' ... 'a cat']\n", "line 2 has a list of captions that"),
        ("a dog runs\ntwo cats sleep\n", "needs a header"),
        ("1\t0\ta dog\n1\t1\ta cat\n", "more columns needs a header"),
        ("img_key,answer\npic_1,a dog runs\n", "found are: 'img_key', 'answer'.*--image-column"),
        ('{"caption": {"0": "a", "1": "b"}}', "found are: 'caption', 'index'"),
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
    index = ImageIndex(mapped_references({42: [], 7: []}).values())
    assert read_predictions(write(tmp_path, text)).by_image(index, {}) == {"42": "a, b", "7": ""}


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
        "words": ANY,
        "notes": [],
    }


def test_kaggles_file_has_the_official_captions(real_data):
    kaggle = captions(real_data / "formats/kaggle_captions.txt")
    official = read_listing(real_data / "flickr8k", Wanted("references"))
    official = {key: image.captions for key, image in official.images.items()}
    assert len(kaggle) == 200
    assert kaggle == {key: [text.strip() for text in official[key]] for key in kaggle}


def test_blips_list_has_the_karpathy_references(real_data):
    blip = captions(real_data / "formats/blip_karpathy_test.json")
    assert blip["391895"] == captions(real_data / "formats/karpathy")["391895"]
