"""The shared cases: small inputs after real files, each with a clean twin and a known result."""

import shutil

import pytest

from bench.data.prepare import locate_images
from bench.readers.datasets import read_listing


@pytest.fixture
def cases(real_data):
    return real_data.parent / "cases"


def score(bench, folder, predictions, references, *options):
    paths = [folder / predictions, "--refs", folder / references]
    return bench("score", *paths, "--no-meteor", "--json", *options)


@pytest.mark.parametrize(
    ("case", "predictions", "references", "cider", "noted"),
    [
        ("karpathy-imgid", "preds.json", "dataset_made_up.json", 499.1, "dataset's ids"),
        ("karpathy-imgid", "preds_clean.json", "dataset_made_up.json", 499.1, "Scored the 5"),
        ("list-in-a-cell", "preds.json", "refs.csv", 499.1, "references from 'raw'"),
        ("flagged-references", "preds.json", "refs.json", 499.1, "Left out 12 captions"),
        ("domain-as-split", "preds.json", "refs.json", 499.1, "Not used: 'split'"),
        ("other-column-names", "preds.csv", "refs.json", 499.1, "'generated_caption'"),
        ("other-column-names", "preds.csv", "textcaps_like.json", 499.1, "'caption_str'"),
        ("long-predictions", "preds.json", "refs.json", 0, "words on average"),
        ("row-numbers-as-ids", "preds_clean.json", "dataset_made_up.json", 231.4, "Scored the"),
    ],
)
def test_scores(cases, bench, case, predictions, references, cider, noted):
    found = score(bench, cases / case, predictions, references).json
    assert found["scores"]["CIDEr"] == pytest.approx(cider, abs=0.05)
    assert noted in " ".join(found["notes"])
    assert "as-is" not in found["signature"]


@pytest.mark.parametrize(
    ("case", "files", "twins", "cider", "counts"),
    [
        ("list-in-a-cell", "preds.json refs.csv", "preds.json refs_clean.csv", 499.1, (2, 6)),
        ("domain-as-split", "preds.json refs.json", "preds.json refs_clean.json", 499.1, (2, 6)),
        ("decomposed-accents", "preds.json refs.json", "preds_clean.json refs.json", 288.0, (2, 4)),
    ],
)
def test_a_case_scores_as_its_clean_twin(cases, bench, case, files, twins, cider, counts):
    found = score(bench, cases / case, *files.split()).json
    clean = score(bench, cases / case, *twins.split()).json
    assert found["scores"] == clean["scores"]
    assert found["scores"]["CIDEr"] == pytest.approx(cider, abs=0.05)
    assert found["signature"].endswith("|refs:{}|images:{}".format(*counts))


def test_spaced_chinese_is_scored_without_a_doubt(cases, bench):
    found = score(bench, cases / "unspaced-chinese", "preds_clean.json", "refs_clean.json").json
    assert found["scores"]["CIDEr"] == pytest.approx(570.3, abs=0.05)
    assert found["signature"].endswith("|refs:2|images:6")


@pytest.mark.parametrize(
    ("case", "references", "option", "path"),
    [
        ("conversations", "chat.json", "--ref-column", 'conversations[?from == `"gpt"`].value'),
        ("results-beside-summary", "refs.json", "--pred-column", "sentences[*].caption"),
    ],
)
def test_a_nested_file_is_read_by_the_path_that_is_named(
    cases, bench, case, references, option, path
):
    refused = score(bench, cases / case, "preds.json", references)
    assert (refused.status, option in refused.err, f"'{path}'" in refused.err) == (2, True, True)
    found = score(bench, cases / case, "preds.json", references, option, path).json
    assert found["scores"]["CIDEr"] == pytest.approx(231.4, abs=0.05)


def test_a_harness_file_is_read_by_paths(cases, bench):
    name = "samples_coco2014_cap_val.jsonl"
    images = [f"--{side}-image-column=coco_CIDEr.image_id" for side in ("pred", "ref")]
    texts = ["--pred-column=coco_CIDEr.pred", "--ref-column=coco_CIDEr.answer"]
    found = score(bench, cases / "harness-files", name, name, *images, *texts).json
    assert found["scores"]["CIDEr"] == pytest.approx(231.4, abs=0.05)


def test_the_first_of_several_images_is_read_by_the_path_that_is_named(cases, bench):
    command = ["data", cases / "several-images-a-row/annotation.json", "--caption-column=report"]
    assert "'image_path[0]'" in bench(*command).err
    found = bench(*command, "--image-column=image_path[0]", "--json").json
    assert (found["images"], found["problems"]) == ({"train": 4, "val": 1, "test": 1}, [])


@pytest.mark.parametrize(
    ("case", "files", "cause", "as_is"),
    [
        ("start-end-markers", "preds.json refs.json", "<start>, <end>", 390.4),
        ("chat-end-marker", "preds.json refs.json", "<end_of_turn>", 211.7),
        ("think-block", "preds.json refs.json", "<think>", 16.1),
        ("unspaced-chinese", "preds.json refs.json", "no spaces", 0),
        ("gbk-file", "preds.json refs.csv", "read as windows-1252", 0),
        ("truth-scored-as-prediction", "preds.csv refs.json", "share no word", 0),
        ("joined-references", "results.csv results.csv", "--ref-separator '|'", 5.1),
        (
            "row-numbers-as-ids",
            "answers.jsonl dataset_made_up.json --pred-image-column question_id",
            "training images",
            1.5,
        ),
    ],
)
def test_refusals(cases, bench, case, files, cause, as_is):
    refused = score(bench, cases / case, *files.split())
    assert (refused.status, refused.out, cause in refused.err) == (2, "", True), refused.err
    found = score(bench, cases / case, *files.split(), "--as-is").json
    assert found["scores"]["CIDEr"] == pytest.approx(as_is, abs=0.05)
    assert found["signature"].endswith("|as-is")


def test_joined_references_are_split_by_the_option_that_is_named(cases, bench):
    folder = cases / "joined-references"
    found = score(bench, folder, "results.csv", "results.csv", "--ref-separator", "|").json
    assert found["scores"]["CIDEr"] == pytest.approx(231.4, abs=0.05)


def test_the_hubs_restval_is_training_data(cases, bench):
    assert bench("data", cases / "restval-parquet/set", "--json").json["images"]["train"] == 10


def test_a_vit_with_gpt2_is_a_scored_row(cases, workspace, bench):
    shutil.copytree(cases / "vit-gpt2-captioner/model", workspace / "model")
    shutil.copy(cases / "vit-gpt2-captioner/study.yaml", workspace / "ablations")
    (row,) = bench("ablate", "study", "--json").json
    assert "CIDEr" in row["scores"]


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
