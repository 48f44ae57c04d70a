"""CHAIR's rules on made-up captions, and its scores on real ones."""

import json

import pytest

import bench as api
from bench.errors import UserError
from bench.metrics.objects import WordList

WORDS = """person, man, woman, baby, adult, passenger, grandchild
dog, puppy
hot dog
train
airplane, jet
chair, seat
toilet
knife, pocketknife
skis, ski
bus
motorcycle,  motor bike
bicycle, bike
dining table, table
"""
LABELS = {1: ["dog"], 2: ["person", "train"], 3: []}
REFERENCES = {1: ["a dog on a table"], 2: ["a train"], 3: ["nothing much"]}


@pytest.fixture
def files(tmp_path):
    names = sorted({name for own in LABELS.values() for name in own})
    instances = {
        "images": [{"id": key, "file_name": f"COCO_val2014_{key:012}.jpg"} for key in LABELS],
        "categories": [{"id": 7 + number, "name": name} for number, name in enumerate(names)],
        "annotations": [
            {"image_id": key, "category_id": 7 + names.index(name), "bbox": [0, 0, 1, 1]}
            for key, own in LABELS.items()
            for name in own
        ],
    }
    (tmp_path / "instances.json").write_text(json.dumps(instances))
    (tmp_path / "words.txt").write_text(WORDS)
    return {"objects": tmp_path / "instances.json", "synonyms": tmp_path / "words.txt"}


@pytest.mark.parametrize(
    ("caption", "named"),
    [
        ("A dog and another dog.", ["dog", "dog"]),
        ("Two PUPPIES, women and grandchildren", ["dog", "person", "person"]),
        ("pocketknives on buses", ["knife", "bus"]),
        ("hot dogs", ["hot dog"]),
        ("it is hot, dogs pant", ["dog"]),
        ("a baby dog and adult dogs", ["dog", "dog"]),
        ("a baby and a dog", ["person", "dog"]),
        ("a passenger jet and a passenger", ["airplane", "person"]),
        ("the seat of a toilet", ["toilet"]),
        ("a seat", ["chair"]),
        ("a train on train tracks", ["train"]),
        ("a motor bike, a bike", ["motorcycle", "bicycle"]),
        ("the man's dining table", ["person", "dining table"]),
        ("skiing on skis", ["skis", "skis"]),
        ("a dog-shaped doghouse", []),
        ("", []),
    ],
)
def test_the_objects_that_a_caption_names(files, caption, named):
    assert [each.object for each in WordList(files["synonyms"]).mentions(caption)] == named


def test_the_three_columns_count_as_by_hand(files):
    # Only its reference names the table of image 1.
    said = {1: "a puppy at a table with a bus and a bus", 2: "a man", 3: "a knife"}
    found = api.score(said, REFERENCES, metrics=["CHAIR"], as_is=True, **files)
    expected = {"CHAIRs": 100 * 2 / 3, "CHAIRi": 100 * 3 / 6, "CHAIR-recall": 100 * 3 / 4}
    assert found.scores == pytest.approx(expected)
    assert "|lemma:inflections-1" in found.signature


def test_a_word_list_as_a_spreadsheet_saves_it_is_the_same(files, tmp_path):
    saved = "\ufeff" + WORDS.upper().replace(", ", ";").replace("\n", ";;\r\n\r\n")
    (tmp_path / "saved.csv").write_text(saved, "utf-8", newline="")
    assert WordList(tmp_path / "saved.csv").checksum == WordList(files["synonyms"]).checksum


def test_what_chair_cannot_judge_is_refused(files, tmp_path):
    said = {1: "a dog", 9: "a cat"}
    with pytest.raises(UserError, match="lacks 1 of the 2 images: 9"):
        api.score(said, {1: ["a dog runs"], 9: ["a cat sits"]}, metrics=["CHAIR"], **files)
    said = {1: "a dog", 2: "a train"}
    references = {key: REFERENCES[key] for key in said}
    with pytest.raises(UserError, match=r"CHAIR is off\. Give --objects"):
        api.score(said, references, metrics=["CHAIRs"])
    with pytest.raises(UserError, match="bench data download chair"):
        api.score(said, references, objects=files["objects"], workspace=tmp_path)
    files["synonyms"].write_text("dog\ntrain\n")
    with pytest.raises(UserError, match="no line for 'person'"):
        api.score(said, references, **files)
    files["objects"].write_text('{"images": [], "annotations": []}')
    with pytest.raises(UserError, match="not like COCO's instances files"):
        api.score(said, references, **files)


@pytest.mark.long
def test_real_captions_score_as_in_the_usual_script(real_data):
    folder = real_data / "chair"
    options = {"objects": folder / "instances.json", "synonyms": folder / "synonyms.txt"}
    expected = json.loads((folder / "expected.json").read_text())
    assert len(expected) == 5
    for name, theirs in expected.items():
        references = "refs.json" if "llava" in name else "../scoring/karpathy_test_refs.json"
        ours = api.score(folder / name, folder / references, metrics=["CHAIR"], **options).scores
        assert ours["CHAIRs"] == pytest.approx(theirs["CHAIRs"], abs=0.2 + 1e-9), name
        assert ours["CHAIRi"] == pytest.approx(theirs["CHAIRi"], abs=0.2), name
