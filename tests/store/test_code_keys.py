"""An edit of our own code moves the keys of all that it may decide, and no others."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bench.errors import UserError
from bench.store import revisions
from bench.store.chain import code_key
from bench.store.revisions import PARTS, edited_modules, pin_code, revision
from bench.workspace.models import Models

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def clone(tmp_path):
    for folder in ("bench", "models"):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(CHECKOUT / folder, tmp_path / "clone" / folder, ignore=ignored)
    return tmp_path / "clone"


def forget_the_files():
    for cached in (revisions._files, edited_modules, revisions._imports):
        cached.cache_clear()


@pytest.fixture
def moved_by(clone, monkeypatch):
    """Returns the parts and the models whose keys move if these lines are added to these files."""
    models = Models().entries

    def keys():
        forget_the_files()
        of_models = {name: code_key(entry) for name, entry in models.items()}
        return {part: revision(part) for part in PARTS} | of_models

    def edit(additions):
        before = keys()
        for file, line in additions.items():
            with (clone / file).open("a") as text:
                text.write(f"\n{line}\n")
        return {name for name, key in keys().items() if key != before[name]}

    monkeypatch.setattr(revisions, "_PACKAGE", clone / "bench")
    monkeypatch.setattr(revisions, "BUNDLED", clone)
    yield edit
    forget_the_files()


def test_todays_code_is_vouched_for():
    assert edited_modules() == {}, "If the change is harmless, run `python -m tests.vouch`"


@pytest.mark.parametrize(
    ("file", "moved"),
    [
        ("models/cptr.py", {"cptr"}),
        ("models/feature_augment.py", {"fpdt"}),
        ("bench/training/objectives.py", {"xe"}),
        ("bench/training/reward.py", {"scst"}),
        ("bench/decoding/beam.py", {"xe", "decode"}),
        ("bench/metrics/meteor.py", {"score"}),
        ("bench/metrics/cider.py", {"xe", "score"}),
        ("bench/features/vit_origins.py", {"vit"}),
        ("bench/reporting/tables.py", set()),
        ("bench/training/loggers.py", set()),
    ],
)
def test_an_edit_moves_the_keys_that_its_file_decides(moved_by, file, moved):
    assert moved_by({file: "SCALE = 0"}) == moved


def test_a_shared_layer_moves_every_model_that_has_it(moved_by):
    assert {"cptr", "fpdt", "m2", "xe"} <= moved_by({"bench/layers/decoder.py": "SCALE = 0"})


def test_comments_and_docstrings_move_nothing(moved_by):
    assert moved_by({"models/cptr.py": '# why\n"""What."""'}) == set()


@pytest.mark.long
def test_a_new_file_counts_once_it_is_imported(moved_by):
    assert moved_by({"bench/training/focal.py": "GAMMA = 1"}) == set()
    assert moved_by({"bench/training/objectives.py": "from . import focal"}) == {"xe"}
    assert moved_by({"bench/training/focal.py": "GAMMA = 2"}) == {"xe"}


def test_code_that_was_edited_after_it_was_loaded_is_refused(moved_by, clone, monkeypatch):
    monkeypatch.setattr(revisions, "_last_pinned", [0.0])
    for file in clone.rglob("*.py"):
        os.utime(file, (0, 0))
    pin_code()
    os.utime(clone / "bench/metrics/meteor.py", (1, 1))
    revisions._last_pinned[0] = 0.5
    with pytest.raises(UserError, match=r"meteor\.py changed after Python had loaded it"):
        pin_code()


@pytest.mark.long
def test_a_blinded_cptr_is_another_run(workspace, clone):
    def bench(*arguments):
        command = [sys.executable, "-m", "bench", *arguments, "--json"]
        environment = os.environ | {"PYTHONPATH": str(clone)}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    seeing = json.loads(bench("train", "cptr", "--set=stage=xe").stdout)
    code = (clone / "models/cptr.py").read_text()
    (clone / "models/cptr.py").write_text(code.replace("pack(patches)", "pack(patches) * 0"))
    blind = json.loads(bench("train", "cptr", "--set=stage=xe").stdout)
    assert blind["run"] != seeing["run"]
    assert blind["scores"] != seeing["scores"]

    outdated = {run["run"]: run["outdated"] for run in json.loads(bench("runs").stdout)}
    assert outdated == {seeing["run"]: True, blind["run"]: False}
    assert "code of cptr has changed" in bench("evaluate", seeing["run"]).stderr
