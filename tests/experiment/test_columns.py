"""A study's further columns: slices, other datasets, CHAIR, and no metric that it leaves out."""

import csv
import json
import shutil

import pytest

import bench as api
from bench.metrics import meteor
from bench.store.records import load_predictions
from bench.store.workspace import Workspace
from tests.helpers import manual
from tests.helpers.params import edited_params

STUDY = """
title: Columns
model: fpdt
set: {stage: xe}
rows: [{label: one}, {label: two, set: {decoder_layers: 2}}]
"""


def ablate(bench, workspace, more, *options):
    (workspace / "ablations/columns.yaml").write_text(STUDY + more)
    return bench("ablate", "columns", "--json", *options)


@pytest.fixture
def other(workspace, resources):
    """A dataset of the demo's test scenes, as its validation split, and of two training scenes."""
    dataset = resources.dataset(resources.workspace.profile.data)
    with (workspace / "other.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "caption", "split"])
        for split, rows in (("val", dataset.rows("test")), ("test", dataset.rows("train")[:2])):
            for row in rows:
                shutil.copy(dataset.photos[row], workspace)
                for text in dataset.manifest.images[row].references:
                    table.writerow([dataset.photos[row].name, text, split])


def test_a_study_computes_only_its_metrics_and_adds_others_later(workspace, bench, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(meteor.Meteor, "score", lambda *_: pytest.fail("METEOR has scored"))
        first = ablate(bench, workspace, "metrics: [ROUGE-L]").json
    assert list(first[0]["scores"]) == ["ROUGE-L", "CIDEr"]
    whole = ablate(bench, workspace, "").json
    assert (
        whole[0]["scores"]
        == bench("evaluate", first[0]["run"], "--split=val", "--json").json["scores"]
    )
    assert "METEOR" in whole[0]["scores"]
    assert ablate(bench, workspace, "metrics: [ROUGE-L]").json[0]["scores"] == first[0]["scores"]


def test_another_dataset_scores_as_its_images_do_anywhere(workspace, bench, other):
    more = """
metrics: [CIDEr]
datasets: {There: {data: {path: other.csv}, max_refs: 5}}
claims: [{text: It transfers, row: two, references: There}]
"""
    assert ablate(bench, workspace, more, "--dry-run").json[0]["seconds"] > 0
    rows = ablate(bench, workspace, more).json
    for row in rows:
        own = bench("evaluate", row["run"], "--split=test", "--json").json["scores"]["CIDEr"]
        assert row["scores"]["CIDEr There"] == pytest.approx(own) != row["scores"]["CIDEr"]
    gain = rows[1]["scores"]["CIDEr There"] - rows[0]["scores"]["CIDEr There"]
    assert rows[1]["against_baseline"]["CIDEr There"]["difference"] == pytest.approx(gain)

    (page,) = workspace.glob("reports/sweeps/*/index.html")
    assert "There is the val split of other.csv (6 images)" in page.read_text()
    assert ", on There" in page.with_name("images").joinpath("index.html").read_text()

    # A colleague gets those captions too.
    assert bench("export", page.parent, "--out", "all.zip").status == 0
    keys = json.loads(page.with_name("result.json").read_text())["rows"][0]["elsewhere"]["There"]
    shutil.rmtree(workspace / ".store")
    assert bench("import", "all.zip").status == 0
    assert len(load_predictions(Workspace.open().store, keys[0]).captions) == 6


def test_training_images_of_another_dataset_stop_the_study(workspace, bench, other):
    outcome = ablate(bench, workspace, "datasets: {There: {data: {path: other.csv}, split: test}}")
    assert (outcome.status, "was trained on 2 of 2 images" in outcome.err) == (2, True)
    assert api.results().empty


def test_a_ranked_study_has_slices_and_its_own_training_captions(workspace, bench, resources):
    dataset = resources.dataset(resources.workspace.profile.data)
    few = [dataset.ids[row] for row in dataset.rows("val")[:3]]
    more = f"""
metrics: [CIDEr, Novel-captions, Vocabulary-size]
ranking: true
slices: {{few: {{ids: {json.dumps(few)}, metrics: [CIDEr, ROUGE-L]}}}}
"""
    row, _ = ablate(bench, workspace, more, "--set=data.train_images=8").json
    said = api.captions(row["run"]).set_index("image")
    assert row["scores"]["CIDEr few"] == pytest.approx(said["CIDEr"][few].mean())
    assert row["scores"]["ROUGE-L few"] == pytest.approx(said["ROUGE-L"][few].mean())
    learnt = {text for texts in dataset.references(dataset.rows("train")[:8]) for text in texts}
    assert list(said["Novel-captions"]) == [100 * (text not in learnt) for text in said["caption"]]
    assert row["intervals"]["Vocabulary-size"] == [None, None]
    (page,) = workspace.glob("reports/sweeps/*/index.html")
    assert "not told apart from" in page.read_text()


def test_a_metric_can_ask_for_the_ids(workspace, bench):
    code = """
import bench

class Even(bench.Metric):
    needs_ids = True

    def per_image(self, candidates, references, ids):
        return [int(image[-1]) % 2 == 0 for image in ids]
"""
    manual.save(workspace, "metrics/even.py", code)
    said = {2: "a dog", 4: "a cat", 6: "a cow", 7: "a hen"}
    found = api.score(said, {key: [f"{text} here"] for key, text in said.items()}, metrics=["Even"])
    assert found.scores == {"Even": 75}
    assert bench("train", "fpdt", "--set=scst.reward.Even=1").status == 0


@pytest.mark.long
def test_the_manuals_study_runs_on_coco_and_flickr8k(workspace, bench, real_data):
    (workspace / "data/flickr8k").symlink_to(real_data / "flickr8k")
    with edited_params() as params:
        profile = params["profiles"]["tiny"]
        profile["data"] = {"path": str(real_data / "coco_small"), "train_images": 128}
        profile["chair"] = {"objects": str(real_data / "chair/instances.json")}
        profile["models"]["cptr"] |= {"reads": "grid"}
    (workspace / "data/chair").symlink_to(real_data / "chair")
    manual.save(workspace, "ablations/transfer.yaml")

    outcome = bench("ablate", "transfer", "--json")
    columns = ["CIDEr", "CIDEr sport", "CIDEr Flickr8k", "CHAIRs", "CHAIRi", "Novel-captions"]
    assert all(set(columns) <= row["intervals"].keys() for row in outcome.json)
    assert all(row["scores"]["CIDEr Flickr8k"] > 0 for row in outcome.json)
    extracted = [line for line in outcome.err.splitlines() if line.startswith("Extracting")]
    counts = [int(line.split()[3].replace(",", "")) for line in extracted]
    assert 1000 <= counts[-1] < 1000 + 2 * 64  # Flickr8k's validation split, in whole shards
