"""Live curves."""

import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import bench as api
from bench.training import loop
from tests.helpers.manual import save

SHORT = {"xe.epochs": 3}  # of 8 steps each
KILLER = """
import bench

class Killer(bench.Logger):
    def log(self, step, values):
        if step == 13 and self.phase.first_step == 1:
            raise KeyboardInterrupt
"""


def board(workspace, phase):
    (folder,) = workspace.glob(f"logs/tiny/*/{phase}")
    events = EventAccumulator(str(folder)).Reload()
    return {
        tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def test_tensorboard_and_the_manuals_logger_get_every_step(workspace):
    save(workspace, "loggers/lines.py")
    curves = api.curves(api.train("cptr", settings=SHORT).run)
    xe = board(workspace, "xe")
    assert [step for step, _ in xe["xe/loss"]] == list(range(1, 25))
    assert [step for step, _ in xe["xe/val_cider"]] == [8, 16, 24]
    assert [value for _, value in xe["xe/val_cider"]] == pytest.approx(curves["val_cider"][:3])
    assert xe["xe/lr"][-1][1] == pytest.approx(curves["lr"][2])
    assert sum(value for _, value in xe["xe/xe"][:8]) / 8 == pytest.approx(curves["xe"][0])

    rewards = [value for _, value in board(workspace, "scst")["scst/reward"]]
    assert sum(rewards) / 2 == pytest.approx(curves["reward"][3])
    lines = next(workspace.glob("logs/*/*/xe/steps.jsonl")).read_text().splitlines()
    losses = [line["loss"] for line in map(json.loads, lines) if "loss" in line]
    assert losses == pytest.approx([value for _, value in xe["xe/loss"]])


def test_a_resumed_curve_has_each_step_once(workspace, monkeypatch):
    save(workspace, "loggers/killer.py", KILLER)
    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 1e9)
    with pytest.raises(KeyboardInterrupt):
        api.train("cptr", settings=SHORT | {"stage": "xe"})
    before = board(workspace, "xe")["xe/loss"]
    assert len(before) == 13

    api.train("cptr", settings=SHORT | {"stage": "xe"})
    after = board(workspace, "xe")
    assert [step for step, _ in after["xe/loss"]] == list(range(1, 25))
    assert after["xe/loss"][:13] == before
    assert [step for step, _ in after["xe/val_cider"]] == [8, 16, 24]


@pytest.mark.parametrize(
    "body",
    [
        "def __init__(self, phase): raise SystemExit('no login')",
        "def log(self, step, values): values.clear(); 1 / 0",
        "def log(self, step, values): pass\n    def flush(self): raise OSError('full')",
        "def log(self, step, values): pass\n    def close(self): raise OSError('gone')",
        "import no_such_tracker",
        "def log(",
    ],
)
def test_a_logger_that_fails_loses_no_training(workspace, bench, body):
    save(workspace, "loggers/bad.py", f"import bench\nclass Bad(bench.Logger):\n    {body}")
    outcome = bench("train", "cptr", "--set=xe.epochs=1", "--set=stage=xe", "--json")
    assert "CIDEr" in outcome.json["scores"]["val"]
    assert outcome.err.count("failed, and this phase goes on without it") == 1
    assert len(board(workspace, "xe")["xe/loss"]) == 8


def test_tensorboard_can_be_switched_off(workspace):
    params = workspace / "params.yaml"
    params.write_text(params.read_text().replace("tensorboard: true", "tensorboard: false"))
    api.train("cptr", settings={"xe.epochs": 1, "stage": "xe"})
    assert not (workspace / "logs").exists()
