import json
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings
from ruamel.yaml import YAML

from bench.cli import main
from bench.config.text import read_yaml
from bench.metrics import meteor
from bench.metrics.meteor import MeteorProcess
from bench.reporting import drawing
from bench.workspace.scaffold import create_workspace

# The tests run in two processes, and so do the commands that they start.
os.environ["OMP_NUM_THREADS"] = "1"
if not os.environ.get("BENCH_TEST_CUDA"):  # golden values and exact resuming are the CPU's
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
pytest.register_assert_rewrite("tests.helpers")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not os.environ.get("BENCH_TEST_LONG"):
        pytest.skip("BENCH_TEST_LONG=1 runs the slow tests")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("BENCH_TEST_DATA")
    if not folder:
        pytest.skip("BENCH_TEST_DATA does not name the folder of real data")
    return Path(folder).resolve(strict=True)


@pytest.fixture(scope="session", autouse=True)
def one_meteor():
    """METEOR takes seconds to start for new references, so this process shares one for any."""

    class Shared:
        process = None

        def __init__(self, references):
            pass

        def score(self, *arguments):
            Shared.process = Shared.process or MeteorProcess()
            return Shared.process.score(*arguments)

        def close(self):
            pass

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(meteor, "MeteorProcess", Shared)
        yield
    if Shared.process:
        Shared.process.close()


@pytest.fixture(autouse=True)
def quick_plots(request, monkeypatch):
    """Drawing takes longer than a tiny run. Tests that ask for `plots` get the real ones."""
    if "plots" not in request.fixturenames:
        monkeypatch.setattr(drawing, "draw", lambda plot: f"<svg><!-- {plot.title} --></svg>")


@pytest.fixture(scope="session", autouse=True)
def float32_on_any_cpu():
    """Tests compare numbers, so in this process `precision: auto` is float32 on every CPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
        yield


@pytest.fixture
def plots():
    return drawing.draw


@pytest.fixture
def program():
    """The path of a program that CI installs, and that other machines may lack."""

    def find(name):
        if not (path := shutil.which(name)) and not os.environ.get("BENCH_TEST_LONG"):
            pytest.skip(f"{name} is not installed")
        assert path, f"The long tests need {name}"
        return path

    return find


@pytest.fixture
def page(program):
    """A tab of Chromium without a network. An error or a request beyond the disk fails the test."""
    from playwright.sync_api import sync_playwright

    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        size = {"width": 1280, "height": 800}
        permissions = ["clipboard-read", "clipboard-write"]
        tab = browser.new_context(offline=True, viewport=size, permissions=permissions).new_page()
        tab.on("console", lambda message: faults.append(message.text))
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
        tab.faults = faults
        yield tab
        browser.close()
    assert faults == []


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def bench(capfd, monkeypatch):
    """Runs the command line in this process."""

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["bench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Outcome(stopped.value.code, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def tiny_detector(tmp_path_factory):
    """A DETR of a few thousand random weights, so that pipeline tests need no download."""
    import torch
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    backbone = ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = DetrConfig(
        backbone_config=backbone,
        d_model=16,
        num_queries=12,
        num_labels=3,
        **{f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in sizes.items()},
    )
    detector = DetrForObjectDetection(config)
    generator = torch.Generator().manual_seed(0)
    for _, weight in sorted(detector.named_parameters()):
        if weight.ndim > 1:
            weight.data.normal_(std=1.4 / weight[0].numel() ** 0.5, generator=generator)
    folder = tmp_path_factory.mktemp("detector")
    detector.save_pretrained(folder)
    return folder


def write_tiny_workspace(folder, detector):
    """The shipped studies and recipes, with a profile that trains a run in under a second."""
    create_workspace(folder)
    small = {"encoder_layers": 1, "decoder_layers": 1, "decoder_dim": 16, "heads": 2}
    yaml = YAML()
    params = yaml.load(folder / "params.yaml")
    sizes = small | {"attention_dim": 8, "graph_dim": 8, "dictionary_size": 8}
    demo = read_yaml(folder / "params.yaml")["profiles"]["demo"]

    def tiny(values):
        return {key: sizes.get(key, value) for key, value in values.items() if "." not in key}

    profile = {
        "description": "A test.",
        "data": {"path": "demo", "demo_images": [16, 6, 6]},
        "set": {
            "vocabulary": {"min_count": 1, "max_words": 12},
            "precision": "float32",
            "vit": {"frozen": True},
            "detector": {"weights": str(detector), "resolution": 32, "min_regions": 2},
            "cnns": {"networks": [["resnet18.a1_in1k", 32], ["resnet18.a1_in1k", 64]]},
            "xe": {
                "epochs": 4,
                "lr": 2e-2,
                "warmup_epochs": 0,
                "warmup_steps": 0,
                "inverse_sqrt": False,
                "batch_captions": 10,
                "select": "last",
                "val_beam": 1,
            },
            "scst": {"epochs": 1, "lr": 1e-3, "batch_images": 8, "val_beam": 1},
            "decode": {"beam": 1},
            "score": {"max_refs": 5},
        },
        "baselines": tiny(demo["baselines"]),
        "models": {
            **{names: tiny(own) for names, own in demo["models"].items()},
            "cptr": {"pretrain": "scratch", "resolution": 48, "decoder_dim": 16, "head_dim": 8},
            "fpdt": {**small, "t": 0.6},
            "transformer": small,
        },
        "stand_ins": {
            "pretrain": {"vit21k": "scratch", "vit21k+2012": "scratch"},
            "resolution": {224: 32, 384: 48},
            "decoder_dim": {512: 8, 768: 16},
        },
    }
    params["profile"], params["profiles"]["tiny"] = "tiny", profile
    yaml.dump(params, folder / "params.yaml")


@pytest.fixture(scope="session")
def template(tmp_path_factory, tiny_detector):
    """A tiny workspace with its features extracted. Tests work on copies."""
    from bench import api

    folder = tmp_path_factory.mktemp("template")
    write_tiny_workspace(folder, tiny_detector)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        api.features()
    return folder


@pytest.fixture
def workspace(template, tmp_path, monkeypatch):
    folder = shutil.copytree(template, tmp_path / "my wörkspace")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def resources(workspace):
    from bench.experiment.resources import Resources
    from bench.store.workspace import Workspace

    with Resources(Workspace.open()) as opened:
        yield opened


@pytest.fixture
def stages(bench):
    """Runs the stages of dvc.yaml in this process, up to one, and returns what they logged."""

    def run(last="report"):
        names = ["plan", "features", "train", "score", "report"]
        log = ""
        for name in names[: names.index(last) + 1]:
            outcome = bench("stage", name)
            assert outcome.status == 0, outcome.err
            log += outcome.err
        return log

    return run
