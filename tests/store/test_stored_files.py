"""Stored files of other versions, damaged ones, and users' files that change unnoticed."""

import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from bench.config.settings import DataSettings
from bench.data.prepare import prepare
from bench.errors import DamagedError, NewerVersionError
from bench.features import store as feature_store
from bench.store.chain import code_key
from bench.store.files import Document, Format
from bench.store.store import Store
from bench.workspace.models import BUILT_IN, ModelEntry, Models
from tests.helpers.captions import write_karpathy
from tests.helpers.processes import stored_weights
from tests.helpers.user_models import USER_MODEL, USER_RECIPE

SWEEP = ("ablate", "--grid=t=0.3,0.5", "--json")


def renamed(content):
    return content | {"seconds": content["time"]}


def in_minutes(content):
    return content | {"minutes": content["seconds"] / 60}


class Timing(Document):
    FORMAT = Format("timing", (renamed, in_minutes))

    minutes: float


@pytest.mark.parametrize(
    ("version", "content"), [(1, {"time": 90}), (2, {"seconds": 90}), (3, {"minutes": 1.5})]
)
def test_an_older_document_is_migrated_and_its_file_left_alone(tmp_path, version, content):
    text = json.dumps({"format": "captionbench.timing", "version": version, **content})
    (tmp_path / "a.json").write_text(text)
    assert Timing.load(tmp_path / "a.json") == Timing(minutes=1.5)
    assert (tmp_path / "a.json").read_text() == text


@pytest.mark.parametrize(
    ("version", "error", "message"),
    [
        (4, NewerVersionError, "version 4, and 3 is read here. Upgrade"),
        (1, DamagedError, "could not be migrated"),
        ("1", DamagedError, "its version is '1'"),
    ],
)
def test_what_cannot_be_migrated_is_refused(tmp_path, version, error, message):
    (tmp_path / "a.json").write_text(json.dumps(Timing.FORMAT.header() | {"version": version}))
    with pytest.raises(error, match=message):
        Timing.load(tmp_path / "a.json")


def test_older_tensors_are_migrated(tmp_path, monkeypatch):
    arrays = {"old": np.arange(6.0).reshape(3, 2), "old.offsets": np.array([0, 1, 3])}
    save_file(arrays, tmp_path / "000000.safetensors", feature_store.FORMAT.tensor_metadata())

    def rename(tensors):
        return {name.replace("old", "grid"): array for name, array in tensors.items()}

    monkeypatch.setattr(feature_store, "FORMAT", Format("features", (rename,)))
    assert feature_store.FeatureStore(tmp_path).read("grid", 1).tolist() == [[2, 3], [4, 5]]


def truncate(path):
    path.write_bytes(path.read_bytes()[:100])


def add_a_setting(path):
    content = json.loads(path.read_text())
    content["settings"]["decode"]["of_the_future"] = 1
    path.write_text(json.dumps(content))


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "name", "damage", "retrained"),
    [
        ("runs", "run.json", truncate, 0),
        ("runs", "run.json", add_a_setting, 0),
        ("checkpoints", "checkpoint.json", truncate, 1),
        ("checkpoints", "weights.safetensors", truncate, 1),
        ("predictions", "predictions.json", truncate, 0),
        ("scores", "scores.json", truncate, 0),
    ],
)
def test_a_damaged_run_is_listed_with_a_remedy_that_works(
    workspace, bench, kind, name, damage, retrained
):
    made = bench(*SWEEP).json
    weights, run = stored_weights(workspace), made[0]["run"]
    record = json.loads((workspace / ".store/runs" / run / "run.json").read_text())
    key = run if kind == "runs" else next(iter(record[kind].values()))
    Store(workspace / ".store").export([(kind, key)], workspace / "outputs/tiny/score")
    damage(workspace / ".store" / kind / key / name)  # and with it, its link in DVC's outputs

    listed = {each["run"]: each for each in bench("runs", "--json").json}
    assert [listed[row["run"]]["status"] for row in made] == ["damaged", "finished"]
    assert name in listed[run]["cause"]
    assert f"`bench runs --remove {run}`" in bench("runs").out
    assert bench("report").status == 0
    if kind != "runs":
        refused = bench(*SWEEP)
        assert (refused.status, "bench runs --remove" in refused.err) == (2, True)

    assert bench("runs", "--remove", run).status == 0
    assert [each["run"] for each in bench("runs", "--json").json] == [made[1]["run"]]
    again = bench(*SWEEP)
    assert [row["scores"] for row in again.json] == [row["scores"] for row in made]
    assert again.err.count("epoch 1:") == retrained
    assert stored_weights(workspace) == weights


@pytest.mark.long
def test_a_newer_runs_checkpoints_outlast_the_removal_of_a_run_that_shares_them(workspace, bench):
    first = bench("train", "fpdt", "--set=stage=xe", "--json").json["run"]
    newer = bench("train", "fpdt", "--json").json["run"]
    add_a_setting(workspace / ".store/runs" / newer / "run.json")
    assert "lacks settings.decode.of_the_future. Upgrade" in bench("runs").out
    assert bench("runs", "--remove", first).status == 0
    assert len(stored_weights(workspace)) == 2


@pytest.mark.long
def test_a_damaged_attempt_or_sweep_hides_nothing_else(workspace, bench):
    for grid in ("t=0.3", "t=0.5"):
        bench("ablate", f"--grid={grid}")
    bench("train", "fpdt", "--set=xe.lr=1e30")
    (attempt,) = workspace.glob(".store/local/attempts/*.json")
    truncate(attempt)
    truncate(next(workspace.glob("reports/sweeps/*/result.json")))
    assert [run["status"] for run in bench("runs", "--json").json] == ["finished"] * 2 + ["damaged"]
    report = bench("report")
    assert (report.status, "result.json is damaged" in report.err) == (0, True)
    assert bench("runs", "--remove", attempt.stem).status == 0
    assert not attempt.exists()


def replace_unnoticed(path, data):
    """As `cp -p` or `rsync -t` may: other bytes, with the same size and time."""
    before = path.stat()
    assert len(data) == before.st_size
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_file_that_keeps_its_size_and_time_is_still_seen_to_change(tmp_path):
    settings = DataSettings(path=str(write_karpathy(tmp_path)))
    photo, other = tmp_path / "pictures/1.jpg", tmp_path / "other.bmp"
    for path, colour in ((photo, "red"), (other, "blue")):
        Image.new("RGB", (4, 4), colour).save(path, "BMP")

    def keys():
        store = Store(tmp_path / "store")
        return prepare(settings, store).images_key, store.checksum(photo)

    before = keys()
    replace_unnoticed(photo, other.read_bytes())
    assert set(before).isdisjoint(keys())


@pytest.mark.parametrize(
    ("statement", "edited"),
    [
        ("from .parts.inner.sizes import X", "models/parts/__init__.py"),
        ("from .parts.inner.sizes import X", "models/parts/inner/__init__.py"),
        ("from .parts.inner import sizes", "models/parts/__init__.py"),
        ("import models.parts.inner.sizes", "models/parts/inner/sizes.py"),
        ("from shared import X", "shared.py"),
    ],
)
def test_every_file_that_a_users_model_runs_is_in_its_key(tmp_path, statement, edited):
    (tmp_path / "models/parts/inner").mkdir(parents=True)
    files = {"models/mine.py": statement, "models/mine.yaml": "stage: xe", "shared.py": "X = 1"}
    files |= {"models/parts/inner/sizes.py": "X = 1", edited: "X = 1"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    before = Models(tmp_path).entry("mine").code
    (tmp_path / edited).write_text("X = 2")
    assert Models(tmp_path).entry("mine").code != before


def test_a_subclass_follows_the_revision_of_its_built_in_model(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("from bench.zoo.cptr import Cptr")
    (tmp_path / "mine.yaml").write_text("stage: xe")
    before = code_key(ModelEntry("mine", tmp_path))
    revised = shutil.copytree(BUILT_IN, tmp_path / "revised")
    (revised / "cptr.yaml").write_text("about:\n  revision: 99\n")
    monkeypatch.setattr("bench.workspace.models.BUILT_IN", revised)
    assert code_key(ModelEntry("mine", tmp_path)) != before


@pytest.mark.long
def test_edited_code_is_what_runs_under_the_new_key(workspace, bench, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    (workspace / "models/direct.py").write_text(USER_MODEL)
    (workspace / "models/direct.yaml").write_text(USER_RECIPE)
    bench("train", "direct")
    deeper = USER_MODEL.replace("layers=2", "layers=3")
    replace_unnoticed(workspace / "models/direct.py", deeper.encode())
    bench("train", "direct")
    assert len({len(weights) for weights in stored_weights(workspace).values()}) == 2
