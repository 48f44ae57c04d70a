"""The Python API, and comparisons of runs and outside predictions."""

import json
import subprocess
import sys

import numpy as np
import pytest

import bench as api
from bench.experiment.table import StudyResult
from bench.metrics import meteor, truth
from bench.store.records import OFFICIAL_COLUMNS
from tests.helpers.captions import CAPTIONS, REFERENCES


@pytest.mark.long
def test_score_and_compare_take_mappings():
    worse = CAPTIONS | {1: "a cat", 2: "a bus"}
    good, bad = api.score(CAPTIONS, REFERENCES), api.score(worse, REFERENCES)
    assert good.estimates["CIDEr"].low < good.scores["CIDEr"] < good.estimates["CIDEr"].high
    found = api.compare(CAPTIONS, worse, REFERENCES)
    assert {metric: d.difference for metric, d in found.items()} == pytest.approx(
        {metric: good.scores[metric] - bad.scores[metric] for metric in OFFICIAL_COLUMNS}
    )
    with pytest.raises(api.UserError, match="same images, but 1 are in only some: 3"):
        api.compare(CAPTIONS, {1: "a", 2: "b"}, REFERENCES)
    with pytest.raises(api.UserError, match="same captions"):
        api.score([CAPTIONS, CAPTIONS], REFERENCES)


def test_meteor_starts_once_and_references_are_tokenized_once(monkeypatch):
    calls = []
    for module, name in ((meteor, "MeteorProcess"), (truth, "tokenize_groups")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, n=name, f=real: calls.append(n) or f(*a))
    api.compare([CAPTIONS, CAPTIONS | {1: "a"}], CAPTIONS | {2: "a"}, REFERENCES)
    assert sorted(calls) == ["MeteorProcess", "tokenize_groups"]


@pytest.mark.long
def test_runs_from_a_notebook_in_another_folder(workspace, bench, monkeypatch):
    trained = bench("train", "fpdt", "--json").json
    monkeypatch.chdir(workspace.parent)
    table = api.results(workspace=workspace).set_index("split")
    assert table.loc["test", ["run", "fusion_threshold"]].tolist() == [trained["run"], 0.6]
    assert table["CIDEr"].to_dict() == {
        s: scores["CIDEr"] for s, scores in trained["scores"].items()
    }
    found = api.score(trained["run"], split="val", workspace=workspace)
    assert found.scores == pytest.approx(trained["scores"]["val"])
    run = api.load_run(trained["run"][:8], workspace=workspace)
    photos = sorted(workspace.glob(".store/local/demo/*/val-*.png"))
    captions = dict(zip((photo.name for photo in photos), run.caption(photos), strict=True))
    assert api.compare(captions, run.id, split="val", workspace=workspace)["CIDEr"].p == 1


@pytest.mark.long
def test_a_table_with_seeds_and_outside_rows_agrees_with_compare(workspace, bench):
    (source,) = workspace.glob(".store/local/demo/*/dataset_demo.json")
    copied = {
        i["filename"]: i["sentences"][0]["raw"] for i in json.loads(source.read_text())["images"]
    }
    (workspace / "copied.json").write_text(
        json.dumps({k: v for k, v in copied.items() if "val" in k})
    )
    (workspace / "ablations/mine.yaml").write_text(
        "extends: base\ntitle: Mine\nmodel: fpdt\nrows:\n"
        "- {label: Theirs, predictions: copied.json}\n"
        "- {label: Ours, baseline: true}\n- {label: Grid, set: {features: grid}}\n"
    )
    printed = bench("ablate", "mine", "--seeds", 3).out
    assert "of seeds only where there are several" in printed
    theirs, ours, grid = StudyResult.load(next(workspace.glob("reports/sweeps/*/*.json"))).rows
    single = [
        bench("evaluate", run, "--split", "val", "--json").json["scores"] for run in ours.runs
    ]
    ciders, estimate = [scores["CIDEr"] for scores in single], ours.measured[""].scores["CIDEr"]
    assert (estimate.score, estimate.deviation) == pytest.approx(
        (np.mean(ciders), np.std(ciders, ddof=1))
    )

    cells = [row.measured[""] for row in (theirs, grid)]
    for system, cell in zip(["copied.json", ",".join(grid.runs)], cells, strict=True):
        found = bench("compare", system, ",".join(ours.runs), "--split", "val", "--json").json
        assert tuple(found) == (*OFFICIAL_COLUMNS, "notes")
        # The table also pools its third row's seeds, so only the interval may differ a little.
        expected = cell.against_control
        assert found["CIDEr"]["difference"] == pytest.approx(expected.difference)
        assert found["CIDEr"]["low"] < expected.difference < found["CIDEr"]["high"]
    systems = ["copied.json", ",".join(grid.runs), ",".join(ours.runs)]
    pairs = bench("compare", *systems, "--split", "val", "--json").json["pairs"]
    widths = [pair["high"] - pair["low"] for pair in pairs]
    for cell in cells:
        assert pytest.approx(cell.against_control.high - cell.against_control.low) in widths
    smaller = min(cells, key=lambda cell: cell.against_control.p)
    assert smaller.holm_p == pytest.approx(2 * smaller.against_control.p)
    assert "bench evaluate" in bench("compare", ours.runs[0], grid.runs[0]).err

    (workspace / "copied.json").write_text('{"val-00000": "a"}')
    assert "lacks 5 val images" in bench("ablate", "mine").err


@pytest.mark.long
def test_score_and_compare_import_no_torch_and_ignore_javas_locale(tmp_path, monkeypatch):
    expected = api.score(CAPTIONS, REFERENCES).scores
    for name, content in {"a": CAPTIONS, "refs": REFERENCES}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE -XX:+UseG1GC")
    monkeypatch.setenv("_JAVA_OPTIONS", "-Duser.language=fr -Duser.country=FR")
    start = [sys.executable, "-X", "importtime", "-m", "bench"]
    pipes = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    both = [  # two scorers at once
        subprocess.Popen([*start, *command, "a.json", "--refs", "refs.json", "--json"], **pipes)
        for command in (["score"], ["compare", "a.json"])
    ]
    (scored, first), (compared, second) = (process.communicate() for process in both)
    assert json.loads(scored)["scores"] == pytest.approx(expected)
    assert json.loads(compared)["METEOR"]["p"] == 1
    assert " numpy\n" in first
    assert " torch\n" not in first + second
