"""What lmms-eval and VLMEvalKit write, and layouts whose refusal says how to read them."""

import json
import re
import shlex

import pandas as pd
import pytest

import bench as api
from bench.errors import UserError
from tests.helpers.judged import references, saved, system

REFERENCES = references(12)
SAID = system(0.7, count=12)


def cider(predictions, references=None):
    return api.score(predictions, references, metrics=["CIDEr"]).scores["CIDEr"]


def samples(task="nocaps", texts=REFERENCES):
    lines = []
    for number, image in enumerate(SAID):
        scored = {"answer": texts[image], "pred": SAID[image], "image_id": image}
        lines.append({"doc_id": number, "filtered_resps": [SAID[image]], f"{task}_CIDEr": scored})
    return lines


def workbook(path, first=0, **changes):
    """Its rows are in another order than the images, and are numbered from `first`."""
    images = list(SAID)[::-1]
    columns = {
        "index": range(first, first + len(images)),
        "answer": [str(REFERENCES[image]) for image in images],
        "prediction": [SAID[image] for image in images],
    }
    frame = pd.DataFrame(columns | changes)
    if path.suffix == ".xlsx":
        frame.to_excel(path, index=False, startrow=2)
    else:
        frame.to_csv(path, index=False, sep="\t")
    return path


def test_they_bring_their_own_references(tmp_path):
    (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, samples())))
    saved(tmp_path, old={"args": {}, "logs": samples("coco")})
    files = [tmp_path / "new.jsonl", tmp_path / "old.json"]
    files += [workbook(tmp_path / "kit.xlsx"), workbook(tmp_path / "kit.tsv")]
    expected = cider(SAID, REFERENCES)
    assert [cider(file) for file in files] == pytest.approx([expected] * 4)
    assert api.compare(files[2], files[0], metrics=["CIDEr"])["CIDEr"].difference == 0


def test_a_workbooks_numbers_are_never_taken_for_ids(tmp_path):
    kit = workbook(tmp_path / "kit.xlsx", first=100)  # each is the id of another image
    assert cider(kit, REFERENCES) == pytest.approx(cider(SAID, REFERENCES))
    with pytest.raises(UserError, match="no references for"):
        cider(kit, {image: ["quite another text"] for image in REFERENCES})


def test_what_a_harness_cannot_mean_is_refused(tmp_path):
    saved(tmp_path, a=samples(), b=samples(texts={k: v[:1] for k, v in REFERENCES.items()}), c=SAID)
    with pytest.raises(UserError, match="different references"):
        api.compare(tmp_path / "a.json", tmp_path / "b.json", metrics=["CIDEr"])
    with pytest.raises(UserError, match="bring none"):
        cider(tmp_path / "c.json")
    failed = ["Failed to obtain answer via API. ", *list(SAID.values())[-2::-1]]
    with pytest.raises(UserError, match="1 of 12 predictions only say that the model's API failed"):
        cider(workbook(tmp_path / "kit.xlsx", prediction=failed))


def test_a_list_of_single_captions_is_read(tmp_path):
    many = system(0.7, count=1100)
    saved(tmp_path, said=[{image: text} for image, text in many.items()])
    assert cider(tmp_path / "said.json", references(1100)) == cider(many, references(1100))


@pytest.mark.parametrize(
    ("case", "command", "expected"),
    [
        ("harness-files", "score model_COCO_VAL.xlsx", 231.4),
        ("harness-files", "score samples_coco2014_cap_val.jsonl", 231.4),
        ("results-beside-summary", "score preds.json --refs refs.json", 231.4),
        ("conversations", "score preds.json --refs chat.json", 231.4),
        ("several-images-a-row", "data annotation.json --caption-column report", [4, 1, 1]),
        ("split-in-mid-name", "data set", [4, 1, 1]),
    ],
)
def test_a_case_reads_at_most_with_the_option_that_its_refusal_gives(
    real_data, bench, monkeypatch, case, command, expected
):
    monkeypatch.chdir(real_data.parent / "cases" / case)
    words = [*command.split(), "--json", *["--metrics=CIDEr"] * command.startswith("score")]
    outcome = bench(*words)
    if outcome.status:
        (option,) = re.findall(r"--[a-z-]+-column '[^']+'", outcome.err)
        outcome = bench(*words, *shlex.split(option))
    found = outcome.json
    assert (
        round(found["scores"]["CIDEr"], 1) if "scores" in found else [*found["images"].values()]
    ) == expected


def test_an_archive_is_to_be_unpacked(tmp_path, bench):
    (tmp_path / "00000.tar").write_bytes(bytes(1024))
    assert "Unpack it into a folder" in bench("data", tmp_path / "00000.tar").err
