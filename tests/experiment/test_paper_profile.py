"""The papers' recipes at full size with real weights, on five COCO photos."""

import pytest
import torch
from safetensors.torch import load_file

from bench.config.settings import VitSettings
from bench.features.vit import Vit
from bench.store.records import WEIGHTS, Checkpoint, document_path, find_run
from bench.store.store import Store
from bench.workspace.scaffold import create_workspace

pytestmark = pytest.mark.long


@pytest.mark.parametrize(
    ("model", "changes", "parameters"),
    [("cptr", [], 120e6), ("fpdt", ["imported.path=null"], 24e6)],
)
def test_it_trains_and_decodes(model, changes, parameters, real_data, tmp_path, monkeypatch, bench):
    create_workspace(tmp_path, "paper")
    monkeypatch.chdir(tmp_path)
    data = real_data / "formats/karpathy/dataset_coco_testing.json"
    changes = [*changes, f"data.path={data}", "vocabulary.min_count=1"]
    changes += ["xe.epochs=2", "scst.epochs=1"]
    result = bench("train", model, *(f"--set={change}" for change in changes), "--json").json
    assert set(result["scores"]) == {"val", "test"}

    store = Store(tmp_path / ".store")
    run = find_run(store, result["run"])
    paths = [document_path(store, "checkpoints", key) for key in run.checkpoints.values()]
    xe, scst = (Checkpoint.load(path).history for path in paths)
    assert xe[1]["xe"] < xe[0]["xe"]
    assert list(scst[0]) == ["reward", "lr", "val_cider"]
    weights = load_file(paths[0].with_name(WEIGHTS))
    assert sum(weight.numel() for weight in weights.values()) > parameters
    if model == "cptr":
        start = Vit(VitSettings(pretrain="vit21k+2012", resolution=384)).build().state_dict()
        for name, weight in start.items():  # each began as Google's, and Adam took two steps
            assert not torch.equal(weights[f"encoder.{name}"], weight), name
            assert (weights[f"encoder.{name}"] - weight).abs().max() < 1e-4, name
