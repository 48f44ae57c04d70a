"""A reader in a workspace's `readers/` folder."""

import json
import re

import pytest

from bench.config.params import BUNDLED
from bench.config.settings import DataSettings
from bench.data.prepare import prepare
from bench.errors import UserError
from bench.readers.columns import Wanted
from bench.readers.datasets import read_listing
from bench.readers.predictions import read_predictions
from bench.store.store import Store
from tests.helpers.captions import PHOTOS, write, write_karpathy, write_photos

_MANUAL = (BUNDLED / "docs/data.md").read_text("utf-8")
((NAME, EXAMPLE),) = re.findall(
    r"as\s`(readers/\w+\.py)`:\n\n```python\n(.*?)```", _MANUAL, re.DOTALL
)

TEMPLATE = """from bench import Reader
class {name}(Reader):
    def recognises(self, file):
        return {recognises}
    def read(self, file):
        {read}
"""


@pytest.fixture
def root(tmp_path):
    """A workspace that is not the current folder."""
    return write(tmp_path, "", "mine/params.yaml").parent


def add_reader(root, read, recognises="True", name="Mine"):
    write(root, TEMPLATE.format(name=name, recognises=recognises, read=read), f"readers/{name}.py")


def write_xml(folder, photos, name="photos.xml"):
    items = ""
    for file, (split, texts) in photos.items():
        inside = "".join(f"<text>{text}</text>" for text in texts)
        items += f'<photo file="{file}" split="{split}">{inside}</photo>'
    return write(folder, f"<photos>{items}</photos>", name)


def test_the_manuals_reader_serves_datasets_references_and_predictions(root, bench, monkeypatch):
    write(root, EXAMPLE, NAME)
    write_xml(root, PHOTOS)
    write_photos(root / "pictures")
    store = Store(root / "store")
    karpathy = prepare(DataSettings(path=str(write_karpathy(root.parent / "other"))), store)
    own = prepare(DataSettings(path="photos.xml", images="pictures"), store, root)
    assert own.key == karpathy.key

    monkeypatch.chdir(root)
    assert "XmlCaptions: 2 train, 1 val images; 4 captions." in bench("data", "photos.xml").out
    write_xml(root, {"3.jpg": ("val", ["a red bus"])}, "said.xml")
    scored = bench("score", "said.xml", "--refs", "photos.xml", "--no-meteor", "--json")
    assert scored.json["scores"]["ROUGE-L"] == 100
    assert "said.xml (read by XmlCaptions): took the predictions" in scored.err


def test_an_added_or_edited_reader_gives_no_stale_dataset(root):
    settings = DataSettings(path=str(write_karpathy(root, {"1.jpg": ("train", ["first"])})))

    def references():
        return prepare(settings, Store(root / "store"), root).references([0])

    assert references() == [["first"]]
    for text in ("other", "third"):  # of one length, and saved within one second
        add_reader(root, f"yield dict(image='1.jpg', caption='{text}', split='train')")
        assert references() == [[text]]
    (root / "readers/Mine.py").unlink()
    assert references() == [["first"]]


def test_one_readers_rows_give_both_sides_and_take_the_column_options(root):
    add_reader(root, "yield dict(id=1, prediction='a', references=['b', 'c'], more={'x': 'd'})")
    path = write(root, "[not JSON")
    assert read_predictions(path, root=root).captions == ["a"]
    assert read_listing(path, Wanted("references"), root).images["1"].captions == ["b", "c"]
    assert read_predictions(path, Wanted("predictions", caption="more.x"), root).captions == ["d"]


def test_a_reader_gets_decoded_text_and_parsed_json(root):
    read = "yield dict(id=1, caption=[file.text, *file.json['tokens']])"
    add_reader(root, read, "isinstance(file.json, dict)")
    text = json.dumps({"tokens": ["café"]}, ensure_ascii=False)
    path = write(root, text, encoding="utf-16")
    assert read_listing(path, root=root).images["1"].captions == [text, "café"]
    assert list(read_listing(write(root, "2.jpg,a dog\n"), root=root).images) == ["2"]


def test_a_reader_may_take_a_folder(root):
    read = "return [dict(id=f.stem, caption=f.read_text()) for f in file.path.glob('*.cap')]"
    add_reader(root, read, "any(file.path.glob('*.cap'))")
    write(root, "image,caption\n2.jpg,a bus\n", "set/captions.csv")
    folder = write(root, "a dog", "set/1.cap").parent
    assert read_listing(folder, root=root).images["1"].captions == ["a dog"]
    assert read_predictions(folder, root=root).captions == ["a dog"]


def test_a_reader_may_fill_one_dict_again(root):
    add_reader(
        root, "row = {}\n        for row['id'], row['caption'] in enumerate('ab'): yield row"
    )
    assert read_predictions(write(root, "x"), root=root).captions == ["a", "b"]


@pytest.mark.parametrize(
    ("read", "message"),
    [
        ("pass", "Mine gave None for .*must yield a dict for each row"),
        ("return {'1.jpg': 'a dog'}", "Mine gave {'1.jpg': 'a dog'} for"),
        ("return []", "Mine gave no rows"),
        ("yield '1.jpg', 'a dog'", r"Mine gave the row \('1.jpg', 'a dog'\)"),
        ("yield {1: 'a dog'}", "Mine gave the row {1: 'a dog'}"),
        ("yield dict(what=1, caption='a')", "read by Mine.*found are: 'what', 'caption'"),
        ("yield dict(image=file.path, caption='a')", "read by Mine.*item 1 names no image"),
        ("yield dict(id=1, caption=b'a')", "read by Mine.*item 1 has a caption that is not text"),
        ("yield {}['key']", r"Mine\.py, line 6 failed on .*file\.txt: KeyError: 'key'"),
    ],
)
def test_a_reader_that_gives_nonsense_is_named(root, read, message):
    add_reader(root, read)
    with pytest.raises(UserError, match=message):
        read_listing(write(root, "x"), root=root)


def test_a_reader_that_cannot_tell_its_files_is_named(root):
    path = write(root, "1.jpg,a dog\n")
    add_reader(root, "pass", "file.json['kind']")
    with pytest.raises(UserError, match=r"Mine\.py, line 4 failed on .*TypeError"):
        read_listing(path, root=root)
    misspelt = (root / "readers/Mine.py").read_text().replace("recognises", "recognizes")
    write(root, misspelt, "readers/Mine.py")
    with pytest.raises(UserError, match=r"Mine\.py .*needs the method `recognises"):
        read_listing(path, root=root)


def test_two_readers_may_not_claim_one_file(root):
    for name in ("One", "Other"):
        add_reader(root, "yield dict(id=1, caption='a')", name=name)
    with pytest.raises(UserError, match=r"Several readers recognise .*One\.py.*Other\.py"):
        read_predictions(write(root, "x"), root=root)


def test_a_readers_fault_does_not_hide_a_part_of_a_dataset(root):
    add_reader(root, "yield 1 / 0", "file.path.name == 'extra.csv'")
    for number, name in enumerate(["train", "test", "extra"]):
        write(root, f"image,caption\n{number}.jpg,a\n", f"set/{name}.csv")
    with pytest.raises(UserError, match=r"failed on .*extra\.csv"):
        read_listing(root / "set", root=root)


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        (None, "a workspace that has one in its folder readers/"),
        ("class Mine(Reader): ...", "`bench.Reader` in readers/mine.py"),
        (TEMPLATE.format(name="Mine", recognises="False", read="..."), "Yours were asked too"),
    ],
)
def test_a_refused_file_says_why_no_reader_took_it(root, tmp_path, code, hint):
    if code:
        write(root, code, "readers/mine.py")
    with pytest.raises(UserError, match="No reader recognised") as refused:
        read_listing(write(tmp_path, "<album>\n</album>", "album.xml"), root=root)
    assert hint in str(refused.value)
