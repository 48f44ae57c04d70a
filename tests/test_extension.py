"""A metric, an encoder or a dataset reader is one new file, and no list to edit."""

import re
import sys

import pytest

import bench as api
from bench import features, metrics
from bench.config.params import BUNDLED
from bench.data import formats
from bench.features.registry import ENCODERS
from bench.metrics.registry import METRICS
from tests.experiment.test_runs import USER_MODEL, USER_RECIPE

NOVELTY, GROUNDED = re.findall(
    r"```python\n(.*?)```", (BUNDLED / "CONTRIBUTING.md").read_text(), re.DOTALL
)
READER = """
from xml.etree import ElementTree
from bench.data.formats import READERS, FileRecords, Reader
from bench.data.listing import Record
from bench.data.names import image_name

@READERS.register_module()
class Xml(Reader):
    def recognises(self, file):
        return file.path.suffix == ".xml"

    def read(self, file):
        images = ElementTree.parse(file.path).getroot()
        return FileRecords("XML", [Record(image_name(i.get("id")), [i.text], None) for i in images])
"""
ENCODER = """
from bench.features.registry import ENCODERS

@ENCODERS.register_module("map")
def grid_by_another_name(request):
    return {"map": request.source_of("grid")}
"""


@pytest.fixture
def add_file(tmp_path, monkeypatch):
    """Makes a file count as one of a package's own, and takes it out again afterwards."""

    def add(package, registry, code):
        registry.members()
        folder = tmp_path / "added"
        folder.mkdir(exist_ok=True)
        (folder / "added.py").write_text(code)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])
        monkeypatch.setattr(registry, "_module_dict", dict(registry.module_dict))
        monkeypatch.setitem(sys.modules, f"{package.__name__}.added", None)
        del sys.modules[f"{package.__name__}.added"]
        return folder / "added.py"

    return add


def test_the_manuals_metric_is_reported_everywhere_and_moves_no_run(workspace, bench, add_file):
    before = api.train("fpdt", settings={"stage": "xe"})
    add_file(metrics, METRICS, NOVELTY)

    scored = api.score({1: "a red dog", 2: "a cat"}, {1: ["a dog"], 2: ["a cat"]})
    assert scored.scores["Novelty"] == pytest.approx(100 * (1 / 3 + 0) / 2)
    after = bench("train", "fpdt", "--set=stage=xe", "--json")
    assert (after.json["run"], "epoch" in after.err) == (before.run, False)
    assert after.json["scores"]["val"].keys() - before.scores["val"].keys() == {"Novelty"}

    sweep = api.ablate(model="fpdt", grid={"t": [0.6]})
    assert sweep.table["Novelty"].tolist() == [after.json["scores"]["val"]["Novelty"]]
    assert "Novelty" in sweep.page.read_text()


def test_the_manuals_metric_that_is_no_mean(add_file):
    add_file(metrics, METRICS, GROUNDED)
    scored = api.score({1: "a red dog", 2: "cat"}, {1: ["a dog"], 2: ["a cat"]})
    assert scored.scores["Grounded"] == pytest.approx(75)


@pytest.mark.parametrize(
    ("old", "new"),
    [("def from_sums", "def unused"), ("[0]] / np.maximum(1, sums[:, [1]])", "0] / sums[:, 1]")],
)
def test_a_metric_whose_interval_would_be_of_another_number_is_refused(add_file, old, new):
    add_file(metrics, METRICS, GROUNDED.replace(old, new))
    with pytest.raises(api.BenchError, match=r"Grounded scores \[\[0.75\]\], but its `from_sums`"):
        api.score({1: "a red dog", 2: "cat"}, {1: ["a dog"], 2: ["a cat"]})


def test_a_new_reader_reads_its_layout(tmp_path, add_file):
    add_file(formats, formats.READERS, READER)
    (tmp_path / "refs.xml").write_text('<a><i id="1">a dog</i><i id="2">a cat</i></a>')
    scored = api.score({1: "a dog", 2: "a bus"}, tmp_path / "refs.xml")
    assert scored.scores["ROUGE-L"] == pytest.approx(75)


def test_a_new_encoder_feeds_a_model(workspace, add_file):
    (workspace / "models/direct.py").write_text(USER_MODEL.replace('"grid"', '"map"'))
    (workspace / "models/direct.yaml").write_text(USER_RECIPE)
    with pytest.raises(api.UserError, match="'map'"):
        api.train("direct")
    add_file(features, ENCODERS, ENCODER)
    run = api.train("direct").run
    photo = next(workspace.glob(".store/local/demo/*/*.png"))
    assert len(api.load_run(run).caption(photo)) == 1
