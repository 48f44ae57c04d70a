"""The shared cases: small inputs after real files, each with a clean twin and a known result."""

import pytest

from bench.data.checking import locate_images
from bench.data.readers import read_listing


@pytest.fixture
def cases(real_data):
    return real_data.parent / "cases"


@pytest.mark.parametrize(
    ("case", "predictions", "references", "cider", "said"),
    [
        ("karpathy-imgid", "preds.json", "dataset_made_up.json", 499.1, "dataset's ids"),
        ("karpathy-imgid", "preds_clean.json", "dataset_made_up.json", 499.1, ""),
        ("truth-scored-as-prediction", "preds.csv", "refs.json", 0, "from 'prediction'"),
        ("list-in-a-cell", "preds.json", "refs.csv", 499.1, ""),
        ("flagged-references", "preds.json", "refs.json", 499.1, "Left out 12 captions"),
        ("domain-as-split", "preds.json", "refs.json", 499.1, ""),
        ("other-column-names", "preds.csv", "refs.json", 499.1, "'generated_caption'"),
        ("other-column-names", "preds.csv", "textcaps_like.json", 499.1, "'caption_str'"),
        ("start-end-markers", "preds.json", "refs.json", 390.4, "marker"),
        ("unspaced-chinese", "preds.json", "refs.json", 0, "cannot split"),
        ("unspaced-chinese", "preds_clean.json", "refs_clean.json", 570.3, ""),
        ("gbk-file", "preds.json", "refs.csv", 0, "read as windows-1252"),
    ],
)
def test_scores(cases, bench, case, predictions, references, cider, said):
    folder = cases / case
    outcome = bench("score", folder / predictions, "--refs", folder / references, "--json")
    assert outcome.json["scores"]["CIDEr"] == pytest.approx(cider, abs=0.05)
    assert said in outcome.err


@pytest.mark.parametrize("name", ["clean", "id_tab", "id_space", "language_tag"])
def test_lines_without_a_header(cases, bench, name):
    found = bench("data", cases / f"headerless-lines/{name}.txt", "--json").json
    assert (sum(found["images"].values()), found["captions"]) == (6, 12)


def test_an_image_folder(cases, bench):
    found = bench("data", cases / "imagefolder-root/set", "--json").json
    assert (found["images"], found["problems"]) == ({"train": 4, "val": 1, "test": 1}, [])


def test_each_id_gets_the_file_that_the_listing_names(cases):
    paths = locate_images(read_listing(cases / "wrong-picture/set"), None)
    assert {key: path.name for key, path in paths.items()} == {
        str(number): f"{number + 1}.png" for number in range(6)
    }
