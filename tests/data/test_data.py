import json

import numpy as np
import pytest
from PIL import Image

from bench.config.settings import DataSettings
from bench.data.images import open_image
from bench.data.prepare import prepare, settle_splits
from bench.data.vocabulary import END, UNKNOWN, Vocabulary
from bench.errors import UserError
from bench.readers.datasets import read_listing
from bench.readers.listing import image_id
from bench.reporting.wording import doubt_cause
from bench.store.store import Store
from tests.helpers.captions import PHOTOS, write_karpathy, write_photos


def write_coco(folder):
    (folder / "annotations").mkdir(parents=True)
    for split in ("train", "val"):
        own = {name: texts for name, (s, texts) in PHOTOS.items() if s == split}
        write_photos(folder / f"{split}2017", own)
        content = {
            "images": [{"id": int(name[0]), "file_name": name} for name in own],
            "annotations": [{"image_id": int(n[0]), "caption": t} for n in own for t in own[n]],
        }
        (folder / f"annotations/captions_{split}2017.json").write_text(json.dumps(content))
    return folder


def write_flickr(folder, encoding="utf-8", newline="\n"):
    write_photos(folder / "Flicker8k_Dataset")
    lines = [f"{n}#{k}\t{text}" for n, (_, texts) in PHOTOS.items() for k, text in enumerate(texts)]
    files = {
        "Flickr8k.token.txt": [*lines, "", "9.jpg.1#0\tNo such image ."],
        "Flickr_8k.trainImages.txt": ["2.jpg", "1.jpg"],
        "Flickr_8k.devImages.txt": ["3.jpg"],
    }
    for name, content in files.items():
        (folder / name).write_text("\n".join(content) + "\n", encoding, newline=newline)
    return folder


@pytest.fixture
def load(tmp_path):
    return lambda path, **more: prepare(DataSettings(path=str(path), **more), Store(tmp_path / "s"))


def test_every_format_gives_one_manifest(tmp_path, load):
    writers = (write_karpathy, write_coco, write_flickr)
    datasets = [load(write(tmp_path / f"é {write.__name__}")) for write in writers]
    assert len({dataset.key for dataset in datasets}) == 1
    assert {i.id: (i.split, i.references) for i in datasets[0].manifest.images} == {
        "1": ("train", ["a dog 's ball", "the café at night"]),
        "2": ("train", ["two cats"]),
        "3": ("val", ["a red bus"]),
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_encodings_and_line_ends_change_nothing(tmp_path, encoding, newline):
    clean = read_listing(write_flickr(tmp_path / "a"))
    assert read_listing(write_flickr(tmp_path / "b", encoding, newline)).images == clean.images
    assert len(clean.doubts) == 1
    assert "9.jpg.1" in doubt_cause(clean.doubts[0])


def test_a_changed_caption_changes_the_data_key_but_not_the_features(tmp_path, load):
    before = load(write_karpathy(tmp_path))
    after = load(write_karpathy(tmp_path, PHOTOS | {"3.jpg": ("val", ["A blue bus"])}))
    assert (after.key != before.key, after.images_key == before.images_key) == (True, True)
    Image.new("RGB", (9, 9)).save(tmp_path / "pictures/1.jpg")
    assert load(tmp_path / "dataset_x.json").images_key != before.images_key


def test_bad_images_are_named_or_skipped_and_recorded(tmp_path, load):
    path = write_karpathy(tmp_path)
    (tmp_path / "pictures/1.jpg").unlink()
    half = tmp_path / "pictures/3.jpg"
    half.write_bytes(half.read_bytes()[:900])
    with pytest.raises(UserError, match=r"(?s)1\.jpg is missing.*3\.jpg is not a readable"):
        load(path)
    manifest = load(path, skip_bad_images=True).manifest
    assert ([image.id for image in manifest.images], manifest.skipped) == (["2"], ["1", "3"])


def test_an_image_in_two_splits_is_an_error(tmp_path):
    (write_flickr(tmp_path) / "Flickr_8k.testImages.txt").write_text("1.jpg\n")
    with pytest.raises(UserError, match=r"1\.jpg is in two splits"):
        read_listing(tmp_path)


def test_without_a_split_the_ids_alone_decide_one(tmp_path, bench):
    records = [{"image_id": number, "caption": "a"} for number in range(50)]
    splits = []
    for order in (records, records[::-1]):
        (tmp_path / "list.json").write_text(json.dumps(order))
        listing = read_listing(tmp_path / "list.json")
        settle_splits(listing, {}, None)
        splits.append({key: image.split for key, image in listing.images.items()})
    assert splits[0] == splits[1]
    found = bench("data", tmp_path / "list.json", "--json").json
    assert (found["images"], found["captions"]) == ({"train": 40, "val": 5, "test": 5}, 50)
    assert "seeded" in found["problems"][0]


def test_spellings_of_an_id():
    names = [42, 42.0, "42", "000000000042", "val2014/COCO_val2014_000000000042.JPG"]
    assert set(map(image_id, names)) == {"42"}
    assert image_id("1000_693b.jpg") == "1000_693b" != image_id("1000_693b.jpg.1")


@pytest.mark.parametrize("kind", ["L", "P", "RGBA", "CMYK", "I;16", "rotated"])
def test_an_image_reads_as_the_picture_a_person_sees(tmp_path, kind):
    seen = np.full((16, 32), 255, np.uint8)
    seen[:, :16] = 102
    picture, path = Image.fromarray(seen), tmp_path / "photo.JPG"
    if kind == "I;16":
        Image.fromarray(seen.astype(np.uint16) * 257).save(path, "PNG")
    elif kind == "RGBA":
        black = np.zeros_like(seen)
        Image.fromarray(np.dstack([black, black, black, 255 - seen])).save(path, "PNG")
    elif kind == "rotated":
        exif = Image.Exif()
        exif[0x0112] = 6
        picture.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    else:
        picture.convert(kind).save(path, "PNG" if kind == "P" else "JPEG")
    np.testing.assert_allclose(np.asarray(open_image(path), int), np.dstack([seen] * 3), atol=3)


def test_a_gigapixel_image_is_refused_unread(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 40000 40000 255\n")
    with pytest.raises(UserError, match="limit of 100,000,000 pixels"):
        open_image(tmp_path / "huge.ppm")


def test_vocabulary():
    vocabulary = Vocabulary.from_captions(["b a a", "b a c"], 2)
    assert vocabulary.words[4:] == ["a", "b"]
    assert vocabulary.encode("a c b", 4) == [4, UNKNOWN, 5, END]
    assert vocabulary.encode("a c b", 3) == [4, UNKNOWN, 5]
    assert vocabulary.decode([5, 4, END, 0]) == "b a"


def test_demo_scenes_have_5_varied_captions_and_40_for_test(load):
    dataset = load("demo", demo_images=(20, 5, 5))
    for split, count in (("train", 5), ("val", 5), ("test", 40)):
        references = dataset.references(dataset.rows(split))
        assert {len(texts) for texts in references} == {count}
        assert min(len(set(texts)) for texts in references) >= 3


@pytest.mark.parametrize(
    ("path", "images", "captions"),
    [
        ("flickr8k", {"train": 6000, "val": 1000, "test": 1000}, 40_000),
        ("formats/karpathy", {"train": 3, "val": 1, "test": 1}, 25),
        ("formats/coco/annotations/captions_val2017.json", {"train": 24, "val": 3, "test": 3}, 150),
    ],
)
def test_real_datasets(real_data, bench, path, images, captions):
    found = bench("data", real_data / path, "--json").json
    assert (found["images"], found["captions"]) == (images, captions)
    assert not [text for text in found["problems"] if "missing" in text or "None of" in text]
