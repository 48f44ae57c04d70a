"""A metric is one file in the workspace."""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import bench as api
from bench.experiment.table import StudyResult
from bench.reporting.tables import measured_table
from tests.helpers.manual import FILES, save

OURS = {1: "a red dog", 2: "cat"}
REFERENCES = {1: ["a dog"], 2: ["a cat"]}
LENGTH = """
import bench

class Length(bench.Metric):
    higher_is_better = False
    scale = 1

    def per_image(self, candidates, references):
        return [len(text.split()) for text in candidates]
"""
BRIGHTNESS = """
import bench, numpy
from PIL import Image

class Brightness(bench.Metric):
    needs_photos = True
    takes_raw_captions = True
    columns = ("Light", "Capitals")
    scale = 1

    def per_image(self, candidates, references, photos):
        light = [numpy.mean(Image.open(photo)) for photo in photos]
        return list(zip(light, [sum(map(str.isupper, text)) for text in candidates]))
"""


@pytest.mark.long
def test_the_manuals_metrics_are_reported_everywhere_and_move_no_run(workspace, bench):
    before = api.train("fpdt", settings={"stage": "xe"})
    save(workspace, "metrics/novelty.py")
    save(workspace, "metrics/grounded.py")

    scored = api.score(OURS, REFERENCES)
    assert scored.scores["Novelty"] == pytest.approx(100 * (1 / 3 + 0) / 2)
    assert scored.scores["Grounded"] == pytest.approx(75)
    assert scored.estimates["Grounded"].low < 75 < scored.estimates["Grounded"].high
    gap = api.compare(OURS, {1: "a dog", 2: "a cat"}, REFERENCES)["Novelty"]
    assert gap.difference == pytest.approx(100 / 6)

    after = bench("train", "fpdt", "--set=stage=xe", "--json")
    assert (after.json["run"], "epoch" in after.err) == (before.run, False)
    scores = after.json["scores"]["val"]
    assert scores.keys() - before.scores["val"].keys() == {"Novelty", "Grounded"}
    assert api.captions(before.run)["Novelty"].mean() == pytest.approx(scores["Novelty"])

    sweep = api.ablate(model="fpdt", grid={"t": [0.6]})
    assert sweep.table["Novelty"].tolist() == [scores["Novelty"]]
    assert "In Novelty, lower is better" in sweep.page.read_text()

    save(workspace, "metrics/novelty.py", FILES["metrics/novelty.py"].replace("not in", "in"))
    edited = api.train("fpdt", settings={"stage": "xe"}).scores["val"]["Novelty"]
    assert edited == pytest.approx(100 - scores["Novelty"])


def test_an_interval_is_not_cut_to_a_scale_that_the_metric_does_not_have(workspace):
    save(workspace, "metrics/length.py", LENGTH.replace("len(text.split())", "-400 * len(text)"))
    estimate = api.score(OURS, REFERENCES).estimates["Length"]
    assert estimate.low < estimate.score == -2400 < estimate.high


def test_where_lower_is_better_the_lower_row_is_bold_ahead_and_wins_its_claim(workspace, resources):
    dataset = resources.dataset(resources.workspace.profile.data)
    images = [dataset.ids[row] for row in dataset.rows("val")]
    for name, words in (("short", 2), ("long", 9)):
        captions = {image: "a " * (words + n % 2 * words // 4) for n, image in enumerate(images)}
        (workspace / f"{name}.json").write_text(json.dumps(captions))
    save(workspace, "metrics/length.py", LENGTH)
    study = """
title: Lengths
metric: Length
rows:
  - {label: Long, predictions: long.json, fixed: true}
  - {label: Short, predictions: short.json, fixed: true}
claims:
  - {text: Short is terser, row: Short, metric: Length}
  - {text: Long is terser, row: Long, metric: Length}
"""
    save(workspace, "ablations/lengths.yaml", study)
    sweep = api.ablate("lengths")

    result = StudyResult.load(sweep.page.with_name("result.json"))
    assert [verdict.verdict for verdict in result.verdicts] == ["supported", "contradicted"]
    assert result.verdicts[0].difference.difference == pytest.approx(-8)
    table = measured_table(result)
    assert [line for line, place in table.best if table.names[place] == "Length"] == [1]
    assert "ahead" in sweep.text
    assert "Short is terser: supported" in sweep.text

    long, short = sweep.json
    assert (long["label"], long["baseline"], long["against_baseline"]) == ("Long", True, {})
    tested = short["against_baseline"]["Length"]
    assert tested["low"] < tested["difference"] < tested["high"] < 0 < tested["holm_p"] < 0.05
    assert long["intervals"]["Length"][0] < long["scores"]["Length"] == 10


@pytest.mark.long
def test_a_search_minimises_a_metric_in_which_lower_is_better(workspace):
    save(workspace, "metrics/length.py", LENGTH)
    space = {"vocabulary.max_words": [12, 2]}
    wordy = {"xe.epochs": 2, "decode.min_words": 2}  # or so small a model may say nothing
    found = api.search(trials=2, params=space, metric="Length", seeds=2, settings=wordy)
    winner = found.json["trials"][found.best]
    assert winner["settings"] == {"vocabulary.max_words": 2}
    assert winner["Length"] == found.table["Length"].min() <= 2 < found.table["Length"].max()
    assert winner["CIDEr"] != winner["Length"]
    assert found.gain.difference < 0


@pytest.mark.long
def test_a_metric_gets_the_photos_and_the_raw_captions_that_it_asks_for(workspace, bench):
    save(workspace, "metrics/brightness.py", BRIGHTNESS)
    (workspace / "photos").mkdir()
    for number, grey in ((1, 10), (2, 30)):
        Image.new("L", (4, 4), grey).save(workspace / f"photos/{number}.png")
    ours = {1: "A Red Dog.", 2: "A cat"}
    scores = api.score(ours, REFERENCES, images="photos").scores
    assert (scores["Light"], scores["Capitals"]) == (20, 2)

    (workspace / "ours.json").write_text(json.dumps({7: "a dog"}))
    (workspace / "refs.json").write_text(json.dumps({7: ["a dog"]}))
    without = bench("score", "ours.json", "--refs", "refs.json", "--json")
    assert "Light" not in without.json["scores"]
    assert "Brightness is left out, because 1 photos were not found" in without.err

    trained = api.train("cptr", settings={"stage": "xe", "xe.epochs": 1})
    assert api.score(trained.run).scores["Light"] == pytest.approx(trained.scores["test"]["Light"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Length", "class Cider", "there is one of that name"),
        ("in candidates]", "in candidates[1:]]", "a finite score for each image"),
        ("len(text.split())", "float('nan')", "a finite score for each image"),
        ("len(text.split())", "(1, 2)", "in each of its columns: Length"),
        ("def per_image(self", "def per_image(self,,", r"length\.py, line 8"),
    ],
)
def test_a_faulty_metric_is_named(workspace, old, new, message):
    save(workspace, "metrics/length.py", LENGTH.replace(old, new))
    with pytest.raises(api.BenchError, match=message):
        api.score(OURS, REFERENCES)


@pytest.mark.parametrize(
    ("old", "new"),
    [("def from_sums", "def unused"), ("[0]] / np.maximum(1, sums[:, [1]])", "0] / sums[:, 1]")],
)
def test_a_metric_whose_interval_would_be_of_another_number_is_refused(workspace, old, new):
    save(workspace, "metrics/grounded.py", FILES["metrics/grounded.py"].replace(old, new))
    with pytest.raises(api.BenchError, match=r"Grounded scores \[\[0.75\]\], but its `from_sums`"):
        api.score(OURS, REFERENCES)


def test_another_script_in_the_folder_is_not_run(workspace):
    save(workspace, "metrics/plot.py", "import bench\nraise SystemExit('ran')")
    assert "CIDEr" in api.score(OURS, REFERENCES).scores


@pytest.fixture
def tiny_clip(workspace):
    letters = [f"{letter}{end}" for end in ("", "</w>") for letter in "abcdefghijklmnopqrstuvwxyz."]
    words = [*letters, "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer({word: n for n, word in enumerate(words)}, [])
    photos = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    processor = transformers.CLIPProcessor(photos, tokenizer)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    sizes["num_attention_heads"] = 2
    ends = {"bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    config = transformers.CLIPConfig(
        text_config=sizes | ends | {"vocab_size": len(words)},
        vision_config=sizes | {"image_size": 16, "patch_size": 8},
        projection_dim=4,
    )
    torch.manual_seed(0)
    model = transformers.CLIPModel(config).eval()
    model.save_pretrained(workspace / "clip")
    processor.save_pretrained(workspace / "clip")
    return model, processor


@torch.no_grad()
def test_clipscore_is_its_formula_on_the_librarys_cosines(workspace, tiny_clip):
    model, processor = tiny_clip
    rng = np.random.default_rng(0)
    photos = [workspace / f"{number}.png" for number in range(8)]
    for photo in photos:
        Image.new("RGB", (24, 20), tuple(rng.integers(256, size=3).tolist())).save(photo)
    captions = ["A dog.", "a cat on a very red mat", "zebra", "quiz"] * 2
    references = [["a fox", "two birds fly"]] * 8

    expected = []
    for photo, caption, texts in zip(photos, captions, references, strict=True):
        prompts = [f"A photo depicts {text}" for text in (caption, *texts)]
        found = model(
            **processor(text=prompts, images=Image.open(photo), padding=True, return_tensors="pt")
        )
        own, *others = found.text_embeds
        clip = 2.5 * max(0, float(own @ found.image_embeds[0]))
        best = max(0, *(float(own @ other) for other in others))
        expected.append([clip, 2 * clip * best / (clip + best)])
    assert min(expected)[0] == 0 < max(expected)[0]

    code = "import bench\nclass CLIPScore(bench.ClipScore):\n    model = 'clip'"
    save(workspace, "metrics/clip.py", code)
    scored = api.score(dict(enumerate(captions)), dict(enumerate(references)), images=".")
    ours = [scored.scores["CLIPScore"], scored.scores["RefCLIPScore"]]
    assert ours == pytest.approx(100 * np.mean(expected, 0), abs=1e-3)
    assert scored.signature.endswith("|CLIPScore:clip")


def test_another_models_score_is_never_called_clipscore(workspace):
    transformers.SiglipConfig().save_pretrained(workspace / "other")
    (workspace / "other/model.safetensors").write_bytes(b"")
    code = "import bench\nclass MyClipScore(bench.ClipScore):\n    model = 'other'"
    save(workspace, "metrics/clip.py", code)
    with pytest.raises(api.UserError, match="must not be called MyClipScore"):
        api.train("cptr")
