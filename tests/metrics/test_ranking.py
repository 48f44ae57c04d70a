"""Ranking several systems, their slices and their diversity, with no workspace."""

import csv
from itertools import combinations

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from statsmodels.stats.multitest import multipletests

import bench as api
from bench.errors import UserError
from bench.metrics import meteor
from tests.helpers.judged import references, saved, system

REFERENCES = references()
QUICK = ("--refs", "refs.json", "--metrics", "CIDEr,BLEU-4")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, refs=REFERENCES)
    return saved(
        tmp_path, poor=system(0.3), good=system(0.9), fair=system(0.6), twin=system(0.6, 1)
    )


def test_a_ranking_has_every_pair_as_compare_tests_it(files, bench, tmp_path):
    before = set(tmp_path.iterdir())
    found = bench("compare", *files, *QUICK, "--json").json
    order = [line["system"] for line in found["ranking"]]
    assert (order[0], order[-1]) == ("good.json", "poor.json")
    assert found["ranking"][0]["scores"].keys() == {"CIDEr", "BLEU-4"}
    assert [(pair["a"], pair["b"]) for pair in found["pairs"]] == list(combinations(order, 2))
    for pair in found["pairs"]:
        alone = api.compare(pair["a"], pair["b"], "refs.json", metrics=["CIDEr"])["CIDEr"]
        assert alone.model_dump() == pytest.approx({key: pair[key] for key in alone.model_dump()})
    corrected = multipletests([pair["p"] for pair in found["pairs"]], method="holm")[1]
    assert [pair["holm_p"] for pair in found["pairs"]] == pytest.approx(corrected, rel=1e-9, abs=0)
    assert set(tmp_path.iterdir()) == before

    lines = bench("compare", *files, *QUICK).out.splitlines()
    (fair,) = [line for line in lines if line.startswith("fair") and " 2 to 3 " in line]
    assert fair.endswith("twin")


def test_systems_get_names_and_seeds(files, bench):
    found = bench("compare", "Ours=fair.json,twin.json", "good.json", "poor.json", *QUICK, "--json")
    assert [line["system"] for line in found.json["ranking"]] == ["good.json", "Ours", "poor.json"]
    twice = bench("compare", "A=fair.json", "A=good.json", "poor.json", *QUICK)
    assert (twice.status, "a name of its own" in twice.err) == (2, True)
    assert "two or more" in bench("compare", "good.json", *QUICK).err

    ranked = api.rank([system(0.3), system(0.9)], REFERENCES, names=["x", "y"], metrics=["ROUGE-L"])
    assert list(ranked.table["system"]) == ["y", "x"]
    assert ranked.pairs["difference"][0] == pytest.approx(-ranked.table["ROUGE-L"].diff()[1])


def test_only_the_metrics_that_are_asked_for_are_computed(files, bench, monkeypatch):
    monkeypatch.setattr(meteor.Meteor, "start", lambda *_: pytest.fail("METEOR has started"))
    monkeypatch.setattr(meteor.Meteor, "score", lambda *_: pytest.fail("METEOR has scored"))
    found = bench("score", "good.json", "--refs", "refs.json", "--metrics", "bleu", "--json").json
    assert list(found["scores"]) == ["BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4"]
    assert bench("compare", *files, *QUICK).status == 0
    assert "CIDEr" in bench("score", "good.json", "--refs", "refs.json", "--metrics", "cidr").err


def test_the_folder_of_a_page_must_be_free(files, bench, tmp_path):
    assert "is not empty" in bench("compare", *files, *QUICK, "--out", ".").err
    assert not (tmp_path / ".gitignore").exists()
    for systems in (files, files[:2]):  # the second replaces the first
        assert bench("compare", *systems, *QUICK, "--out", "page").status == 0
        with (tmp_path / "page/ranking.csv").open() as file:
            assert len(list(csv.DictReader(file))) == len(systems)
    with (tmp_path / "page/ranking-pairs.csv").open() as file:
        (pair,) = csv.DictReader(file)
    assert (pair["a"], pair["b"], pair["p"]) == ("good", "poor", pair["holm_p"])
    written = [file for file in (tmp_path / "page").rglob("*") if file.is_file()]
    assert not [file for file in written if str(tmp_path) in file.read_text()]


def test_a_slice_keeps_the_whole_splits_document_frequencies(files):
    said = system(0.6)
    dogs = [image for image in REFERENCES if image % 3 == 0]
    found = api.score(said, REFERENCES, meteor=False, slices={"dogs": {"word": "Dog"}})

    candidates = {image: [text] for image, text in said.items()}
    _, ciders = Cider().compute_score(REFERENCES, candidates)
    mean = np.mean([score for image, score in zip(said, ciders, strict=True) if image in dogs])
    assert found.scores["CIDEr dogs"] == pytest.approx(100 * mean)
    own = [{image: texts[image] for image in dogs} for texts in (REFERENCES, candidates)]
    assert found.scores["BLEU-4 dogs"] == pytest.approx(100 * Bleu().compute_score(*own)[0][3])
    assert "the 20 images" in found.text
    assert "document frequencies of the whole split" in found.text


@pytest.mark.parametrize(
    "listing",
    ["102\n105\n108\n", "My list\r\n\r\nImage_ID;\r\n102.jpg;\r\n105.0\r\n108", "[108, 105, 102]"],
)
def test_each_way_to_name_a_slice_gives_the_same_images(files, bench, tmp_path, listing):
    (tmp_path / "few.txt").write_text(listing, newline="")
    rows = []
    for image, texts in REFERENCES.items():
        is_few = image in (102, 105, 108)
        rows.append(
            {"id": image, "caption": texts, "about": {"kind": "Rare" if is_few else "usual"}}
        )
    saved(tmp_path, refs=rows)
    rules = ("ids:few.txt", "column:about.kind", "again=column:about.kind=rare")
    options = [f"--slice={rule}" for rule in rules]
    scores = bench("score", "fair.json", *QUICK, *options, "--json").json["scores"]
    assert scores["CIDEr few"] == scores["CIDEr Rare"] == scores["CIDEr again"] != scores["CIDEr"]
    assert 3 * scores["CIDEr Rare"] + 57 * scores["CIDEr usual"] == pytest.approx(
        60 * scores["CIDEr"]
    )


def test_nocaps_domains_are_slices(files, bench, tmp_path):
    images = [
        {"id": key, "file_name": f"{key}.jpg", "domain": "in-domain" if key % 3 else "out-domain"}
        for key in REFERENCES
    ]
    captions = [
        {"image_id": key, "caption": text} for key, texts in REFERENCES.items() for text in texts
    ]
    saved(tmp_path, refs={"images": images, "annotations": captions})
    alone = bench("compare", *files, *QUICK, "--json").json
    found = bench("compare", *files, *QUICK, "--slice=column:domain", "--json").json
    assert {name: each["images"] for name, each in found["slices"].items()} == {
        "in-domain": 40,
        "out-domain": 20,
    }
    assert found["pairs"] == alone["pairs"]
    pairs = [pair for each in found["slices"].values() for pair in each["pairs"]]
    corrected = multipletests([pair["p"] for pair in pairs], method="holm")[1]
    assert [pair["holm_p"] for pair in pairs] == pytest.approx(corrected, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("dogs", "must be word:WORDS"),
        ("word:unicorn", "has 0 of the 60"),
        ("object:dog", "--objects"),
        ("column:domain", "no column 'domain'"),
        ("ids:strange.json", "unknown images: 7"),
    ],
)
def test_a_slice_that_cannot_be_made_is_refused(files, bench, tmp_path, option, cause):
    saved(tmp_path, strange=[100, 101, 7])
    outcome = bench("score", "fair.json", *QUICK, "--slice", option)
    assert (outcome.status, cause in outcome.err) == (2, True), outcome.err


def test_diversity_has_an_interval_only_where_the_bootstrap_is_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = ["A dog runs.", "a cat sits", "a cat naps", "one dog sits", "a dog naps"]
    splits = ["train", "test", "test", "test", "test"]
    rows = [
        {"id": key, "caption": text, "split": split}
        for key, (text, split) in enumerate(zip(texts, splits, strict=True))
    ]
    saved(tmp_path, refs=rows)
    said = {1: "a dog runs", 2: "A dog runs!", 3: "a dog sits down", 4: "a cat naps"}
    names = ["Distinct-captions", "Novel-captions", "Vocabulary-size"]
    found = api.score(said, "refs.json", metrics=names, slices={"two": {"ids": [1, 2]}})
    assert list(found.scores.values()) == [75, 50, 7, 50, 0, 3]
    assert [found.estimates[name].has_interval for name in names] == [False, True, False]
    assert "No interval is valid for Distinct-captions or Vocabulary-size" in found.text

    with pytest.raises(UserError, match="no test can go by it"):
        api.compare(said, said, "refs.json", metric="Vocabulary-size")
    with pytest.raises(UserError, match="a training split"):
        api.score(said, {key: [texts[key]] for key in said}, metrics=names)


@pytest.mark.parametrize(
    ("added", "kept", "note"),
    [
        (0, 9, None),
        (2, 9, None),
        (7, 9, "have 16 words on average, and the references 9"),
        (30, 9, "have 39 words on average, and the references 9"),
        (0, 3, "have only 3 words on average, and the references 9"),
    ],
)
def test_a_length_that_accounts_for_the_score_is_named(added, kept, note):
    said = {
        key: " ".join(text.split()[:kept] + ["so"] * added) for key, text in system(0.9).items()
    }
    notes = api.score(said, REFERENCES, metrics=["CIDEr"]).json["notes"]
    found = [text for text in notes if "words on average" in text]
    assert [note in text for text in found] == [True] if note else found == []


@pytest.mark.long
def test_four_published_systems_are_ranked_in_an_empty_folder(
    real_data, bench, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    folder = real_data / "scoring"
    names = ["m2", "puret", "sparse_ort", "llava_briefly"]
    systems = [f"{name}={folder / name}.json" for name in names]
    options = ["--refs", folder / "karpathy_test_refs.json", "--no-meteor", "--json"]
    found = bench("compare", *systems, *options).json
    scores = [(line["system"], round(line["scores"]["CIDEr"], 1)) for line in found["ranking"]]
    assert scores == [
        ("puret", 138.2),
        ("m2", 131.2),
        ("sparse_ort", 131.1),
        ("llava_briefly", 68.6),
    ]
    tied = [(pair["a"], pair["b"]) for pair in found["pairs"] if pair["holm_p"] >= 0.05]
    assert tied == [("m2", "sparse_ort")]
