import json
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu as TheirBleu
from pycocoevalcap.cider.cider import Cider as TheirCider
from pycocoevalcap.rouge.rouge import Rouge as TheirRouge
from scipy.stats import ttest_rel

from bench.data import tokenizer
from bench.data.tokenizer import tokenize, tokenize_groups
from bench.errors import BenchError
from bench.evidence.statistics import gain_over_shuffled
from bench.metrics import meteor
from bench.metrics.bleu import Bleu
from bench.metrics.checks import BAD_ENDINGS, SHUFFLED, sanity_checks, shuffled_cider
from bench.metrics.cider import Cider
from bench.metrics.meteor import MeteorProcess
from bench.metrics.ngrams import prepared
from bench.metrics.rouge import RougeL
from bench.metrics.scorer import Scorer
from tests.helpers.captions import CAPTIONS, REFERENCES


@pytest.fixture
def score(bench, tmp_path):
    def run(predictions, *options):
        records = [{"image_id": i, "caption": t} for i in REFERENCES for t in REFERENCES[i]]
        (tmp_path / "refs.json").write_text(json.dumps({"annotations": records}))
        text = predictions if isinstance(predictions, str) else json.dumps(predictions)
        (tmp_path / "preds.json").write_text(text)
        files = (tmp_path / "preds.json", "--refs", tmp_path / "refs.json")
        return bench("score", *files, "--json", *options)

    return run


@pytest.mark.parametrize("case", range(4))
def test_scores_equal_unmodified_pycocoevalcap(real_data, bench, case):
    folder = real_data / "scoring"
    expected = json.loads((folder / "expected.json").read_text())[case]
    count = expected["references_used"].split()[-1]
    options = [] if count == "all" else ["--max-refs", count]
    files = (folder / expected["preds"], "--refs", folder / expected["refs"])
    found = bench("score", *files, *options, "--json").json
    assert found["images"] == expected["images"]
    assert found["scores"] == pytest.approx(expected["scores"], abs=1e-4)


def test_the_form_of_predictions_does_not_matter(score):
    listed = [{"image_id": f"COCO_val2014_{i:012}.jpg", "caption": CAPTIONS[i]} for i in (3, 1, 2)]
    found = score(CAPTIONS).json
    assert found | {"notes": []} == score(listed).json | {"notes": []}  # they name the columns
    assert found["signature"] == "pycocoevalcap:1.2|tok:ptb-3.4.1|refs:2|images:3"
    assert found["scores"]["CIDEr"] > 100


def test_no_separator_moves_a_caption_to_another_image():
    separators = ["\n", "\r", "\v", "\f", "\x85", "\u2028", "\u2029", "\x1c"]
    captions = ["", *(f"A{s}dog." for s in separators), "a ||| b", "...", "1 1/2 (cups)", ""]
    expected = ["", *["a dog"] * 8, "a | | | b", "", "1\xa01/2 -lrb- cups -rrb-", ""]
    assert tokenize(captions) == expected


def test_an_empty_caption_scores_zero_and_the_statistics_give_the_corpus_score():
    references = [tokenize(texts) for texts in REFERENCES.values()]
    found = Scorer().score(["1", "2", "3"], ["?!", CAPTIONS[2], CAPTIONS[3]], references)
    assert found.statistics["CIDEr"][0] == found.statistics["ROUGE-L"][0] == [0]
    assert 100 * np.mean(found.statistics["CIDEr"]) == pytest.approx(found.scores["CIDEr"])
    length, closest, *counts = np.sum(found.statistics["BLEU"], 0)
    precisions = np.divide(counts[4:], counts[:4])
    bleu = 100 * precisions.prod() ** 0.25 * min(1, np.exp(1 - closest / length))
    assert bleu == pytest.approx(found.scores["BLEU-4"])


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ({"1": "a", "001": "b"}, "several predictions for: 1"),
        ('{"1": "a", "1": "b"}', "'1' appears twice"),
        ({"1": "a", "7": "b"}, "no references for: 7"),
        ([{"image_id": 1, "caption": None}], "item 1 has a caption that is not text"),
        ([], "no predictions"),
    ],
)
def test_wrong_predictions_are_refused(score, predictions, message):
    outcome = score(predictions)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_a_subset_and_a_single_image_warn(score):
    outcome = score({1: CAPTIONS[1]})
    assert outcome.json["scores"]["CIDEr"] == 0
    assert "of 3" in outcome.err
    assert "CIDEr is always 0" in outcome.err


def test_checks_expose_a_blind_model_and_dangling_words():
    references = [[f"word{n} thing{n}"] for n in range(4)]

    def checks(captions):
        return sanity_checks(captions, shuffled_cider(captions, references))

    assert checks([texts[0] for texts in references])[SHUFFLED] == 0
    assert checks(["word0 thing0"] * 4) == {SHUFFLED: pytest.approx(500 / 4), BAD_ENDINGS: 0}
    assert checks(["dog with a", "dog", "", "a cat"])[BAD_ENDINGS] == 25


def test_the_gain_over_shuffled_images_is_a_paired_t_test():
    references = [[f"word{n} thing{n % 3}"] for n in range(12)]
    images = list("abcdefghijkl")
    seeing = Scorer().score(
        images, [t[0] for t in references[:9]] + ["x"] * 3, references, "beam:1"
    )
    gain = gain_over_shuffled([seeing])
    expected = ttest_rel(np.ravel(seeing.statistics["CIDEr"]), seeing.shuffled)
    assert gain.difference == pytest.approx(seeing.scores["CIDEr"] - seeing.checks[SHUFFLED])
    assert (gain.low / 100, gain.high / 100) == pytest.approx(tuple(expected.confidence_interval()))
    assert gain.low > 0
    blind = gain_over_shuffled(
        [Scorer().score(images, ["word0 thing0"] * 12, references, "beam:1")]
    )
    assert (blind.low, blind.high, blind.p) == (0, 0, 1)
    assert gain_over_shuffled([Scorer().score(images, images, references)]) is None


@pytest.mark.parametrize(
    ("variable", "options"),
    [
        ("_JAVA_OPTIONS", "-Duser.language=de -Duser.country=DE -Dfile.encoding=ISO-8859-1"),
        ("JAVA_TOOL_OPTIONS", "-XX:+UseG1GC -Duser.language.format=fr -verbose:gc -Xmx1g"),
        ("JDK_JAVA_OPTIONS", "-XX:+UseParallelGC -XX:+PrintCommandLineFlags"),
    ],
)
def test_the_users_java_options_change_no_token(monkeypatch, variable, options):
    monkeypatch.setenv(variable, options)
    assert tokenize(["A café, at night."]) == ["a café at night"]


def test_a_java_that_cannot_start_gives_its_reason(monkeypatch):
    monkeypatch.setenv("_JAVA_OPTIONS", "-Xmx1k")
    with pytest.raises(BenchError, match="Too small maximum heap"):
        tokenize(["a"])
    process = MeteorProcess()
    with pytest.raises(BenchError, match="Too small maximum heap"):
        process.score(["a"], [["a"]])
    process.close()


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("import sys; sys.exit('Out of memory')", "Out of memory"),
        ("import time; time.sleep(60)", "no answer|did not finish"),
    ],
)
def test_a_dead_or_hung_java_is_a_prompt_error(monkeypatch, program, message):
    for module in (meteor, tokenizer):
        monkeypatch.setattr(module, "java_command", lambda *_: [sys.executable, "-c", program])
        monkeypatch.setattr(module, "_TIMEOUT_SECONDS", 0.3 if "sleep" in program else 60)
    with pytest.raises(BenchError, match=message):
        tokenize(["a"])
    process = MeteorProcess()
    with pytest.raises(BenchError, match=message):
        process.score(["a " * 100_000], [["a"]])
    process.close()


_WORDS = st.sampled_from(["a", "dog", "red", "on", "1\xa01/2", "é"])
_CAPTIONS = st.lists(_WORDS, max_size=9).map(" ".join)


@given(
    st.lists(
        st.tuples(_CAPTIONS, st.lists(_CAPTIONS.filter(bool), min_size=1, max_size=4)),
        min_size=1,
        max_size=6,
    )
)
def test_each_images_bleu_rouge_and_cider_are_pycocoevalcaps(images):
    candidates = [candidate for candidate, _ in images]
    references = prepared([texts for _, texts in images])
    truth = dict(enumerate(map(list, references)))
    given_captions = {image: [text] for image, text in enumerate(candidates)}

    Bleu().score(candidates[::-1], references)  # another system leaves the counts as they were
    ours = Bleu().score(candidates, references)
    totals, by_image = TheirBleu(4).compute_score(truth, given_captions, verbose=0)
    assert ours.scores == pytest.approx(totals, abs=1e-9)
    assert Bleu.from_sums(np.array(ours.statistics), 1) == pytest.approx(
        np.transpose(by_image), abs=1e-9
    )
    for metric, theirs in ((Cider(), TheirCider()), (RougeL(), TheirRouge())):
        _, expected = theirs.compute_score(truth, given_captions)
        assert metric.per_image(candidates, references) == pytest.approx(expected, abs=1e-9)


@pytest.mark.long
def test_the_references_own_paraphrases_give_meteors_counts(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    truth = json.loads((real_data / "scoring/karpathy_test_refs.json").read_text())
    by_image = {}
    for item in truth["annotations"]:
        by_image.setdefault(item["image_id"], []).append(item["caption"])
    groups = list(by_image.values())[:600]
    # METEOR joins, splits and drops parts of these before it looks for paraphrases.
    groups += [
        ["the United States", "the U.S."],
        ["youngster", "a small-child"],
        ["coffee", "café"],
    ]
    groups += [["do not", "they don't"], ["1 million", "1,000,000"], ["as well as", "x & and"]]
    groups = tokenize_groups(groups)
    candidates = [group[0] for group in groups]
    references = [group[1:] for group in groups]

    cut = MeteorProcess({text for texts in references for text in texts})
    ours = cut.score(candidates, references)
    cut.close()
    assert ours == meteor.MeteorProcess(None).score(candidates, references)  # the shared, whole one
    assert np.array(ours.statistics)[:, 16:20].sum() > 400  # matches by paraphrase


def test_meteor_can_be_left_out_and_changes_no_other_score(tmp_path, bench, monkeypatch):
    (tmp_path / "a.json").write_text(json.dumps({1: "a dog", 2: "a red cat"}))
    (tmp_path / "refs.json").write_text(json.dumps({1: ["a dog runs"], 2: ["a cat"]}))
    command = ["score", tmp_path / "a.json", "--refs", tmp_path / "refs.json", "--json"]
    expected = bench(*command).json["scores"]
    del expected["METEOR"]
    monkeypatch.delattr(meteor, "MeteorProcess")
    assert bench(*command, "--no-meteor").json["scores"] == expected
