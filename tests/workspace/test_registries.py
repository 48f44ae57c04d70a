"""One loader finds every kind of plug-in, in our folder as in a workspace's."""

import subprocess
import sys

import pytest

import bench as api
from bench.features.sources import SUPPLIERS
from bench.metrics.registry import METRICS, metrics_of
from bench.training.loggers import LOGGERS
from bench.workspace.plugins import Plugins
from tests.helpers.manual import save

WORDS = """
import bench

class Words(bench.Metric):
    def per_image(self, candidates, references):
        return [len(text.split()) for text in candidates]
"""
LAZY = """
import sys
from bench.metrics.registry import metrics_of
from bench.workspace.models import Models

models = Models()
metrics_of(None)
assert "torch" not in sys.modules

from bench.layers.registry import recipe_settings

recipe_settings(models.entry("cptr"))
assert [name for name in sys.modules if name.startswith("bench.zoo.")] == ["bench.zoo.cptr"]
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    (tmp_path / "params.yaml").touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_ours_are_found_and_their_base_classes_are_not():
    assert set(METRICS.members()) == {
        *("BLEU", "METEOR", "ROUGE-L", "CIDEr", "SPICE", "CHAIR"),
        *("Distinct-captions", "Novel-captions", "Vocabulary-size"),
    }
    assert set(LOGGERS.members()) == {"TensorBoard"}
    assert set(SUPPLIERS.members()) == {
        *("grid", "regions", "boxes", "labels", "scores"),
        *("pixels", "cnns", "attributes", "relations", "caption_graphs", "language_model"),
    }


def test_one_file_serves_in_our_folder_as_in_a_workspaces(root, monkeypatch):
    save(root, "metrics/words.py", WORDS)
    assert list(METRICS.members(root))[-1] == "Words"
    assert "Words" not in METRICS.members()

    save(root, "our_metrics/words.py", WORDS)
    monkeypatch.syspath_prepend(root)
    assert list(Plugins("metric", api.Metric, "our_metrics", "metrics").members()) == ["Words"]


def test_helpers_and_folders_that_are_no_workspace_give_nothing(root):
    save(root, "metrics/_words.py", WORDS)
    save(root, "metrics/base.py", WORDS.replace("Words", "_Words"))
    assert METRICS.members(root) == METRICS.members()

    save(root, "metrics/words.py", WORDS)
    (root / "params.yaml").unlink()
    assert METRICS.members(root) == METRICS.members()


def test_a_class_derived_from_one_of_ours_has_its_own_name(root):
    save(root, "metrics/mine.py", "from bench.metrics.cider import Cider\nclass Mine(Cider): pass")
    assert "Mine" in metrics_of(root)


@pytest.mark.parametrize("name", ["CIDEr", "cider", "Bleu-4"])
def test_a_metrics_name_is_taken_in_any_letter_case(root, name):
    save(root, "metrics/words.py", f"{WORDS}    name = {name!r}")
    with pytest.raises(api.UserError, match=rf"words\.py defines the metric {name}, but there is"):
        metrics_of(root)


def test_a_key_is_of_the_code_that_runs_and_not_of_a_later_edit(root):
    save(root, "metrics/words.py", WORDS)
    loaded = METRICS.member("Words", root)()
    before = loaded.key("")
    save(root, "metrics/words.py", WORDS.replace("text.split()", "text"))
    assert loaded.key("") == before != METRICS.member("Words", root)().key("")


@pytest.mark.long
def test_listing_imports_no_torch_and_a_model_loads_alone():
    subprocess.run([sys.executable, "-c", LAZY], check=True)
