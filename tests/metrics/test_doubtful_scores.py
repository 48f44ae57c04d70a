"""Scores that the official code computes without complaint, and that a reader should not trust."""

import json
import re

import numpy as np
import pytest

import bench as api
from bench.evidence.statistics import differences
from bench.evidence.verdicts import judge
from bench.experiment.measure.analysis import judged_by_todays_rules
from bench.experiment.results import Claim, StudyResult
from bench.metrics import scorer as metrics
from bench.store.store import Store
from tests.evidence.test_statistics import system
from tests.metrics.test_scoring import CAPTIONS, REFERENCES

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
    ("form", "warning"),
    [
        ("<start> {} <end>", "3 of 3 predictions hold a start, end or padding marker"),
        ("startseq {} endseq", "marker"),
        ("{}</s>", "marker"),
        ("{} 在草地上跑", "no spaces between their words"),
        ("{} \U00020000 ᦀᦁ", "letters that the tokenizer drops"),
        ("{} at the cafÃ©", "wrong encoding"),
        ("nothing alike", "3 of 3 predictions share no word"),
    ],
)
def test_text_that_the_metrics_cannot_handle_is_scored_with_a_warning(run, form, warning):
    outcome = run("score", {n: form.format(text) for n, text in CAPTIONS.items()}, REFERENCES)
    assert (outcome.status, warning in outcome.err) == (0, True), outcome.err


def test_ordinary_text_gets_no_warning(run):
    captions = CAPTIONS | {1: "A dog’s naïve run — outside the Café, İzmir ❤️"}  # noqa: RUF001
    assert "Warning" not in run("score", captions, REFERENCES).err
    spaced = {number: f"{text} 里" for number, text in CHINESE.items()}
    assert "Warning" not in run("score", spaced, CHINESE).err


def test_the_references_are_checked_too(run):
    unspaced = {number: text.replace(" ", "") for number, text in CHINESE.items()}
    assert "3 of 3 references have no spaces" in run("score", CHINESE, unspaced).err
    assert "was read as" in run("score", CHINESE, CHINESE, encoding="gbk").err
    assert "equal one of their references" in run("score", CHINESE, CHINESE).err


def test_without_variance_the_terminal_gives_no_interval_and_json_keeps_its_types(run):
    references = {1: "a red dog runs", 2: "two blue cats sleep"}
    wrong = {1: "x", 2: "y"}
    for printed in (run("score", wrong, references), run("compare", references, wrong, references)):
        assert "[" not in printed.out
        assert "<0.001" not in printed.out
        assert "does not vary over these images" in printed.out
    scored = run("score", wrong, references, options=["--json"])
    assert scored.json["intervals"]["CIDEr"] == [0.0, 0.0]
    assert "does not vary" in scored.err
    compared = run("compare", references, wrong, references, options=["--json"]).json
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


def test_pages_give_no_interval_without_variance_also_for_a_stored_study(workspace, bench):
    for name in "ab":
        (workspace / f"{name}.json").write_text(
            json.dumps({f"val-{n:05}": name * 2 for n in range(6)})
        )
    (workspace / "ablations/mine.yaml").write_text(
        "title: T\nrows: [{id: a, predictions: a.json}, {predictions: b.json}]\n"
        "claims: [{text: Alike, row: a, within: 1.0}]"
    )
    assert "does not vary" in bench("ablate", "mine").out
    (path,) = workspace.glob("reports/sweeps/*/result.json")
    today = StudyResult.load(path)

    older = json.loads(path.read_text()) | {"version": 1}
    older["verdicts"][0]["verdict"] = "supported"
    measured = older["rows"][1]["measured"][""]
    measured["holm_p"] = measured["against_baseline"]["p"] = 0.0
    path.write_text(json.dumps(older))
    migrated = StudyResult.load(path)
    assert migrated.rows == today.rows
    assert migrated.verdicts[0].verdict == "inconclusive"
    assert judged_by_todays_rules(migrated, Store(workspace / ".store")).verdicts == today.verdicts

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
    assert shared.json == run("compare", cut, fewer, REFERENCES, options=["--json"]).json


@pytest.mark.parametrize("texts", [float("nan"), None, ["a dog", np.nan], {"a": 1}])
def test_a_reference_that_is_not_text_is_named(texts):
    with pytest.raises(api.UserError, match="reference must be a string, but 2 has"):
        api.score(CAPTIONS, REFERENCES | {2: texts})


def test_a_profile_brings_its_references_and_their_number(workspace, bench):
    (listing,) = workspace.glob(".store/local/demo/*/dataset_demo.json")
    (workspace / "p.json").write_text(json.dumps({f"test-{n:05}": "a red cross" for n in range(6)}))
    expected = bench("score", "p.json", "--refs", listing, "--max-refs=5", "--json").json
    assert bench("score", "p.json", "--profile=tiny", "--json").json == expected
    assert bench("score", "p.json", "--refs", listing, "--profile=tiny", "--json").json == expected
    assert "refs:5|" in bench("compare", "p.json", "p.json", "--profile=tiny").out
    assert "not in the val split" in bench("score", "p.json", "--profile=tiny", "--split=val").err


def test_a_large_file_reports_its_steps(run, monkeypatch):
    monkeypatch.setattr(metrics, "MANY_IMAGES", 3)
    assert "Scoring 3 captions: METEOR" in run("score", CAPTIONS, REFERENCES).err
