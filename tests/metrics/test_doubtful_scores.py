"""Scores that the official code computes without complaint, and that a reader should not trust."""

import json
import re
from unicodedata import normalize

import numpy as np
import pytest

import bench as api
from bench.evidence.facts import Claim
from bench.evidence.statistics import differences
from bench.evidence.verdicts import judge
from bench.experiment.table import StudyResult
from bench.metrics import scorer as metrics
from tests.helpers.captions import CAPTIONS, REFERENCES
from tests.helpers.systems import system

CHINESE = {1: "一只 狗 在 草地 上 跑", 2: "两只 猫 在 床 上 睡觉", 3: "一辆 红色 的 公共汽车"}


@pytest.fixture
def run(bench, tmp_path):
    """Runs a command on files of these contents. The last is the references."""

    def on_files(command, *contents, options=(), encoding="utf-8"):
        paths = [tmp_path / f"{number}.json" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            text = json.dumps(content, ensure_ascii=False)
            path.write_bytes(text.encode(encoding if path == paths[-1] else "utf-8"))
        return bench(command, *paths[:-1], "--refs", paths[-1], *options)

    return on_files


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("<start> {} <end>", "3 of 3 predictions in 0.json hold markers"),
        ("startseq {} endseq", "startseq"),
        ("{}</s>", "</s>"),
        ("{}<end_of_turn>", "<end_of_turn>"),
        ("{}<|im_end|>", "<|im_end|>"),
        ("<think>It is a photo.</think> {}", "<think>"),
        ("[INST] Describe it. [/INST] {}", "[INST]"),
        ("USER: Describe it. ASSISTANT: {}", "USER:"),
        ("{} ▁today", "markers"),
        ("\x1b[32m{}\x1b[0m", "[32m"),
        ("{} 在草地上跑", "no spaces between their words"),
        ("{} \U00020000 ᦀᦁ", "letters that the tokenizer drops"),
        ("nothing alike", "3 of 3 predictions in 0.json share no word"),
    ],
)
def test_text_that_the_metrics_cannot_handle_is_refused(run, form, cause):
    captions = {n: form.format(text) for n, text in CAPTIONS.items()}
    outcome = run("score", captions, REFERENCES, options=["--no-meteor"])
    assert (outcome.status, outcome.out, cause in outcome.err) == (2, "", True), outcome.err


@pytest.mark.long
def test_an_overridden_doubt_stays_with_the_result(run):
    marked = {n: f"{text} </s>" for n, text in CAPTIONS.items()}
    found = run("score", marked, REFERENCES, options=["--as-is", "--json"]).json
    assert found["signature"].endswith("|images:3|as-is")
    assert found["notes"][0].startswith("Taken as-is: 3 of 3 predictions in 0.json hold markers")

    assert run("compare", CAPTIONS, marked, REFERENCES).status == 2
    lines = run("compare", CAPTIONS, marked, REFERENCES, options=["--as-is"]).out.splitlines()
    assert [line[:2] for line in lines if line.endswith("|as-is")] == ["B:"]
    assert any(line.startswith("Taken as-is") for line in lines)

    with pytest.raises(api.UserError, match="hold markers"):
        api.score(marked, REFERENCES)
    assert api.score(marked, REFERENCES, as_is=True).scores == found["scores"]
    assert "Taken as-is" in api.compare(marked, CAPTIONS, REFERENCES, as_is=True).notes[0]
    assert "as-is" not in api.score(CAPTIONS, REFERENCES, as_is=True).signature


def test_ordinary_text_has_no_doubts(run):
    captions = CAPTIONS | {1: "A dog’s naïve <unk> — outside the Café, İzmir ❤️"}  # noqa: RUF001
    assert run("score", captions, REFERENCES, options=["--json"]).json["notes"] == []
    spaced = {number: f"{text} 里" for number, text in CHINESE.items()}
    assert run("score", spaced, CHINESE, options=["--json"]).json["notes"] == []


def test_the_references_are_checked_too(run):
    unspaced = {number: text.replace(" ", "") for number, text in CHINESE.items()}
    assert "3 of 3 references have no spaces" in run("score", CHINESE, unspaced).err
    misread = run("score", CHINESE, CHINESE, encoding="gbk")
    assert (misread.status, "was read as windows-1252" in misread.err) == (2, True)
    assert "equal one of their references" in run("score", CHINESE, CHINESE).out


def test_a_few_odd_references_are_only_noted():
    references = {n: [f"a thing number {n}"] for n in range(200)} | {0: ["a <s> sign"]}
    found = api.score(dict.fromkeys(references, "a thing"), references, meteor=False)
    assert (found.doubts[0][:34], "as-is" in found.signature) == (
        "1 of 200 references hold markers, ",
        False,
    )


def test_accents_score_the_same_in_both_unicode_forms():
    references = {1: ["un garçon au café"], 2: ["une fenêtre fermée"], 3: ["été à Paris"]}
    captions = {1: "un garçon", 2: "une fenêtre", 3: "été à la mer"}
    expected = api.score(captions, references).scores
    parted = {n: normalize("NFD", text) for n, text in captions.items()}
    assert api.score(parted, references).scores == expected
    parted = {n: [normalize("NFD", text)] for n, (text,) in references.items()}
    assert api.score(captions, parted).scores == expected


@pytest.mark.parametrize(
    ("joint", "typed"), [(" | ", "|"), ("|||", "|||"), ("; ", ";"), ("\n", "\\n")]
)
def test_references_in_one_cell_are_refused_with_the_option_that_splits_them(run, joint, typed):
    joined = {n: joint.join(texts) for n, texts in REFERENCES.items()}
    refused = run("score", CAPTIONS, joined)
    assert (refused.status, f"--ref-separator '{typed}'" in refused.err) == (2, True), refused.err
    split = run("score", CAPTIONS, joined, options=["--ref-separator", typed, "--json"]).json
    assert split == run("score", CAPTIONS, REFERENCES, options=["--json"]).json


@pytest.mark.parametrize(
    ("images", "outcome"),
    [
        (range(10, 20), "images:10/30"),
        (range(10, 30), "images:20/30"),
        (range(10, 15), "images:5/30"),
        (range(10, 19), "predictions for 9 of 10 images"),
        (range(5, 10), "5 of 5 predictions in 0.json are for training images"),
    ],
)
def test_predictions_cover_whole_splits_or_at_most_half(run, images, outcome):
    splits = ["train"] * 10 + ["val"] * 10 + ["test"] * 10
    references = [{"id": n, "caption": f"a thing {n}", "split": s} for n, s in enumerate(splits)]
    found = run("score", dict.fromkeys(images, "a thing"), references, options=["--no-meteor"])
    is_scored = outcome.startswith("images")
    assert found.status == (0 if is_scored else 2)
    assert outcome in (found.out if is_scored else found.err)


def test_notes_that_explain_a_score_are_in_the_text_and_the_json(run):
    wordy = {n: " and ".join([text] * 5) for n, text in CAPTIONS.items()}
    for captions, note in ((wordy, "words on average"), ({1: "a dog"}, "always 0 for one image")):
        assert note in run("score", captions, REFERENCES).out
        assert note in " ".join(
            run("score", captions, REFERENCES, options=["--json"]).json["notes"]
        )


def test_an_image_with_several_predictions_is_named_once(run):
    several = [{"image_id": 1, "caption": text} for text in ("a dog", "a cat", "a bus")]
    assert "several predictions for: 1. Keep one" in run("score", several, REFERENCES).err


def test_a_rows_doubt_stops_a_study_before_it_trains_and_then_marks_its_table(workspace, bench):
    (workspace / "p.json").write_text(
        json.dumps({f"val-{n:05}": "a cross <eos>" for n in range(6)})
    )
    study = "title: T\nset: {stage: xe}\nrows: [{model: fpdt}, {predictions: p.json, as_is: %s}]"
    (workspace / "ablations/mine.yaml").write_text(study % "false")
    refused = bench("ablate", "mine")
    assert (refused.status, "`as_is: true`" in refused.err) == (2, True)
    assert not list(workspace.glob(".store/checkpoints/*"))

    (workspace / "ablations/mine.yaml").write_text(study % "true")
    sweep = api.ablate("mine")
    assert [row["signatures"][0].endswith("|as-is") for row in sweep.json] == [False, True]
    exports = [next(sweep.page.parent.glob(f"*.{kind}")) for kind in ("csv", "md", "tex")]
    for text in (sweep.text, *(file.read_text() for file in [sweep.page, *exports])):
        assert "Taken as-is: 6 of 6 predictions in p.json hold markers" in text


@pytest.mark.long
def test_a_run_is_not_evaluated_on_its_training_images(workspace, bench):
    run = bench("train", "fpdt", "--set=stage=xe", "--json").json["run"]
    (listing,) = workspace.glob(".store/local/demo/*/dataset_demo.json")
    images = json.loads(listing.read_text())["images"]
    swapped = [image | {"split": "test" if n < 4 else "train"} for n, image in enumerate(images)]
    (workspace / "other.json").write_text(json.dumps({"images": swapped}))

    other = ["--set=data.path=other.json", f"--set=data.images={listing.parent}"]
    for options in (["--split=train"], other):
        refused = bench("evaluate", run, *options)
        assert (refused.status, f"Run {run} was trained on" in refused.err) == (2, True)
    assert bench("evaluate", run, *other, "--as-is", "--json").json["signature"].endswith("|as-is")


def test_without_variance_the_terminal_gives_no_interval_and_json_keeps_its_types(run):
    references = {1: "a red dog runs", 2: "two blue cats sleep"}
    wrong = {1: "x", 2: "y"}
    for systems in (["score", wrong], ["compare", references, wrong]):
        printed = run(*systems, references, options=["--as-is"])
        assert "[" not in printed.out
        assert "<0.001" not in printed.out
        assert "does not vary over these images" in printed.out
    scored = run("score", wrong, references, options=["--as-is", "--json"])
    assert scored.json["intervals"]["CIDEr"] == [0.0, 0.0]
    assert "does not vary" in scored.json["notes"][-1]
    compared = run("compare", references, wrong, references, options=["--as-is", "--json"]).json
    assert compared["ROUGE-L"] == {"difference": 100.0, "low": 100.0, "high": 100.0, "p": 1.0}


def test_a_bleu_with_no_matching_n_gram_has_no_interval():
    estimates = api.score({1: "a dog", 2: "two cats on it", 3: "red"}, REFERENCES).estimates
    assert (estimates["BLEU-1"].has_interval, estimates["BLEU-4"].has_interval) == (True, False)


@pytest.mark.parametrize("within", [None, 1.0, 20.0])
def test_a_difference_without_variance_decides_no_claim(within):
    ahead, behind = system([30, 50]), system([20, 40])
    assert differences(ahead, behind)["CIDEr"].p == 1
    for pair in ([ahead, behind], [behind, ahead]):
        assert judge(Claim(text="", row="", within=within), [0, 1], pair).verdict == "inconclusive"


def test_pages_give_no_interval_without_variance(workspace, bench):
    for name in "ab":
        (workspace / f"{name}.json").write_text(
            json.dumps({f"val-{n:05}": name * 2 for n in range(6)})
        )
    (workspace / "ablations/mine.yaml").write_text(
        "title: T\nrows: [{id: a, predictions: a.json}, {predictions: b.json}]\n"
        "claims: [{text: Alike, row: a, within: 1.0}]"
    )
    assert "does not vary" in bench("ablate", "mine", "--as-is").out
    (path,) = workspace.glob("reports/sweeps/*/result.json")
    today = StudyResult.load(path)

    assert today.verdicts[0].verdict == "inconclusive"
    assert bench("report").status == 0
    page = path.with_name("index.html").read_text()
    assert "does not vary over these images" in page
    assert not re.search("0.0\u20130.0|\\[\\+0.00|&lt;0.001", page)
    assert ",0.0,,," in path.with_name(f"{today.name}.csv").read_text().splitlines()[1]


def test_compare_takes_the_shared_images_on_request(run):
    fewer = {1: "a dog", 2: "two cats"}
    assert "--shared-images" in run("compare", CAPTIONS, fewer, REFERENCES).err
    shared = run("compare", CAPTIONS, fewer, REFERENCES, options=["--shared-images", "--json"])
    assert "Taking the 2 images that all share, and leaving out 1" in shared.err
    cut = {number: CAPTIONS[number] for number in fewer}
    alone = run("compare", cut, fewer, REFERENCES, options=["--as-is", "--json"]).json
    assert shared.json | {"notes": []} == alone | {"notes": []}
    assert (
        "|images:2/3|as-is"
        in run("compare", CAPTIONS, fewer, REFERENCES, options=["--shared-images"]).out
    )


@pytest.mark.parametrize("texts", [float("nan"), None, ["a dog", np.nan], {"a": 1}])
def test_a_reference_that_is_not_text_is_named(texts):
    with pytest.raises(api.UserError, match="reference must be a string, but 2 has"):
        api.score(CAPTIONS, REFERENCES | {2: texts})


@pytest.mark.long
def test_a_profile_brings_its_references_and_their_number(workspace, bench):
    (listing,) = workspace.glob(".store/local/demo/*/dataset_demo.json")
    (workspace / "p.json").write_text(json.dumps({f"test-{n:05}": "a red cross" for n in range(6)}))
    expected = bench("score", "p.json", "--refs", listing, "--max-refs=5", "--json").json
    assert bench("score", "p.json", "--profile=tiny", "--json").json["scores"] == expected["scores"]
    assert bench("score", "p.json", "--refs", listing, "--profile=tiny", "--json").json == expected
    assert "refs:5|" in bench("compare", "p.json", "p.json", "--profile=tiny").out
    assert "not in the val split" in bench("score", "p.json", "--profile=tiny", "--split=val").err


def test_a_large_file_reports_its_steps(run, monkeypatch):
    monkeypatch.setattr(metrics, "MANY_IMAGES", 3)
    assert "Scoring 3 captions: METEOR" in run("score", CAPTIONS, REFERENCES).err
