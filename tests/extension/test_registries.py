"""A metric, an encoder or a dataset reader is one new file, and no list to edit."""

import sys

import pytest

import bench as api
from bench import features, metrics
from bench.features.registry import ENCODERS
from bench.metrics.registry import METRICS
from bench.readers import formats
from tests.helpers.user_models import USER_MODEL, USER_RECIPE

METRIC = """
from bench.metrics.registry import METRICS, Metric

@METRICS.register_module("Words")
class Words(Metric):
    def per_image(self, candidates, references):
        return [len(text.split()) for text in candidates]
"""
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


def test_a_new_metric_is_reported(add_file):
    add_file(metrics, METRICS, METRIC)
    scored = api.score({1: "a red dog", 2: "cat"}, {1: ["a dog"], 2: ["a cat"]})
    assert scored.scores["Words"] == pytest.approx(200)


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
