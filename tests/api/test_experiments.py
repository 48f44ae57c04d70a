"""`bench.train`, `bench.ablate` and `bench.search`, as a notebook calls them."""

import json
import traceback
from pathlib import Path

import numpy as np
import pytest
import torch

import bench as api

SHORT = {"xe.epochs": 1}


def test_train_returns_what_the_command_prints(workspace, bench, monkeypatch):
    monkeypatch.chdir(workspace.parent)
    trained = api.train("fpdt", settings={"xe": {"lr": 1e-2}, "t": 0.5}, workspace=workspace)
    assert Path.cwd() == workspace.parent

    monkeypatch.chdir(workspace)
    command = ["train", "fpdt", "--set=xe.lr=1e-2", "--set=t=0.5"]
    printed = bench(*command, "--json")
    assert (printed.json, printed.err) == (trained.json, "")
    assert (printed.json["run"], printed.json["scores"]) == (trained.run, trained.scores)
    assert bench(*command).out == f"{trained}\n"
    table = trained.table.set_index("split")
    assert table["CIDEr"].to_dict() == {s: each["CIDEr"] for s, each in trained.scores.items()}
    assert (table["CIDEr low"] < table["CIDEr"]).all()


@pytest.mark.long
def test_ablate_takes_python_values_literally_and_agrees_with_the_command(workspace, bench):
    """In a study's file the profile would replace 512 with its stand-in, 8."""
    sweep = api.ablate(model="fpdt", grid={"decoder_dim": np.array([8, 512])}, settings=SHORT)
    assert sweep.table["decoder_dim"].tolist() == [8, 512]
    assert sweep.table["cached"].tolist() == [False, False]
    assert (sweep.page.is_file(), sweep.failures) == (True, [])

    command = ["ablate", "--model=fpdt", "--grid=decoder_dim=8,512", "--set=xe.epochs=1", "--json"]
    rows = bench(*command).json
    assert rows == [row | {"cached": True} for row in sweep.json]
    assert sweep.table["CIDEr"].tolist() == [row["scores"]["CIDEr"] for row in rows]
    assert [page.parent for page in workspace.glob("reports/sweeps/*/index.html")] == [
        sweep.page.parent
    ]


def test_a_dry_run_trains_nothing_and_a_failed_run_raises_nothing(workspace):
    grid = {"xe.lr": [1e-2, 1e30]}
    projected = api.ablate(model="fpdt", grid=grid, dry_run=True)
    assert (projected.table["bytes"] > 0).all()
    assert (projected.page, (workspace / ".store/checkpoints").exists()) == (None, False)

    sweep = api.ablate(model="fpdt", grid=grid)
    assert sweep.table["CIDEr"].isna().tolist() == [False, True]
    assert ["diverged" in failure.cause for failure in sweep.failures] == [True]


@pytest.mark.long
def test_search_takes_lists_and_ranges_and_its_recipe_trains_the_winner(workspace):
    params = {"xe.lr": "1e-3:1e-2:log", "t": [0.2, 0.7]}
    found = api.search(trials=2, params=params, seeds=2, settings=SHORT)
    assert found.table["xe.lr"].between(1e-3, 1e-2).all()
    assert found.best == found.table["CIDEr"].idxmax()
    assert found.gain.low <= found.gain.difference <= found.gain.high
    assert api.train(found.recipe).run == found.table["run"][found.best]
    assert json.loads(json.dumps(found.json))["best"] == found.best


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: api.ablate(grid={"decoder_layers": 2}), "a list of values"),
        (lambda: api.ablate(grid={"decoder_layers": "1,2"}), "a list of values"),
        (lambda: api.ablate(grid={"decoder_layers": []}), "no values"),
        (lambda: api.ablate("scst", seeds=0), "1 or more"),
        (lambda: api.ablate("scst", jobs=0), "must be from 1"),
        (lambda: api.ablate("scst", launcher="pbs"), "Unknown launcher"),
        (lambda: api.train("cptr", settings={"xe.lr": object()}), "cannot be the value"),
        (lambda: api.train("cptr", workspace="nowhere"), "not a folder"),
        (lambda: api.search(trials=0), "at least 1 trial"),
        (lambda: api.search(trials=2, seeds=1), "2 to 100 seeds"),
        (lambda: api.search(trials=2, params={"dropout": 0.1}), "a list of choices"),
    ],
)
def test_wrong_arguments_are_refused_before_any_training(workspace, call, message):
    with pytest.raises(api.UserError, match=message):
        call()
    assert not (workspace / ".store/checkpoints").exists()


@pytest.mark.parametrize(
    ("command", "most"), [(["train", "fpdt"], 8), (["ablate", "--grid=t=0.3"], 10)]
)
def test_the_optimizers_step_is_a_few_calls_from_the_command(
    workspace, bench, monkeypatch, command, most
):
    stacks = []
    step = torch.optim.Adam.step

    def recorded(self):
        stacks.append([frame.name for frame in traceback.extract_stack()])
        return step(self)

    monkeypatch.setattr(torch.optim.Adam, "step", recorded)
    assert bench(*command, "--set=xe.epochs=1", "--set=stage=xe").status == 0
    own_frames = stacks[0][stacks[0].index(command[0]) : stacks[0].index("_train_step") + 1]
    assert len(own_frames) <= most, own_frames
