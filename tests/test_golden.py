"""Behaviour, pinned to its revision.

If a test here fails, the same key would now name another result. Raise the revision (in
`bench/store/revisions.py`, or in the model's recipe), then record the new revision and values.
`python -m tests.vouch` runs these tests before it lets changed code keep its keys.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from bench.config.settings import (
    AttributeSettings,
    DataSettings,
    DetectorSettings,
    VitSettings,
)
from bench.data.images import square_pixels
from bench.data.prepare import prepare
from bench.decoding.beam import beam_search
from bench.decoding.policy import Policy
from bench.features.attributes import Attributes
from bench.features.caption_graphs import CaptionGraphs
from bench.features.cnn import Cnn
from bench.features.detector import Detector
from bench.features.importing import Imported
from bench.features.relations import Relations
from bench.features.source import TrainingSet
from bench.features.vit import Vit
from bench.layers import Batch
from bench.metrics.scorer import Scorer
from bench.store.chain import code_key
from bench.store.keys import derived_seed, digest
from bench.store.revisions import PARTS
from bench.store.store import Store
from bench.workspace.models import BUILT_IN, ModelEntry
from tests.helpers import tiny
from tests.helpers.feature_files import write_captions, write_hdf5
from tests.helpers.training import TEXT, XE, scst, trainer

GOLDEN = {
    "demo": (1, ["a115020584851628", 152.609, 93.6053]),
    "data": (1, ["c526aef7bcaa55cd"]),
    "vit": (1, [0.798684, 0.0926269]),
    "detector": (1, [0.0335125, 0.0865319, 0.533087, 85.0, 0.0521878]),
    "imported": (1, [798.95, 226.484, 109.051]),
    "cnn": (1, [0.267476]),
    "attributes": (1, [0.0757599]),
    "relations": (1, ["b376dcf5619669c5"]),
    "caption_graphs": (1, ["dccf329e6fecc0a1"]),
    "xe": (1, [2.74112, 2.18067, 1.8474]),
    "scst": (1, [73.9591, 24.4859, 64.3312]),
    "decode": (1, [-11.6416, -11.7405, -11.7516]),
    "score": (2, [100.0, 86.6025, 62.9961, 0.006756, 47.7432, 78.5408, 398.181, 57.8629, 0.0]),
    "cptr": (1, [2.59334]),
    "clipcap": (1, [3.47623]),
    "fpdt": (1, [2.65246]),
    "transformer": (1, [2.94668]),
    "aoanet": (1, [2.45598]),
    "att2in": (1, [2.42247]),
    "eta": (1, [2.96243]),
    "gcn_lstm": (1, [2.4488]),
    "lbpf": (1, [2.4349, 1.59502]),
    "lstm": (1, [2.49445]),
    "lstm_a": (1, [2.44658]),
    "m2": (1, [2.71467]),
    "ort": (1, [2.83702]),
    "rfnet": (1, [2.44621, 0.468764]),
    "sgae": (1, [2.43094]),
    "updown": (1, [2.46416]),
    "xtransformer": (1, [2.64944]),
}
TODAYS_RECIPES = {
    "transformer": 3.05661,
    "ort": 2.78769,
    "m2": 2.29800,
    "gcn_lstm": 2.45575,
    "lstm_a": 2.45253,
}
"""GOLDEN has these models' losses with the settings of the first release."""

TOLERANCES = {"attributes": 5e-3}
"""Where 2e-4 is too tight. With three images some gradients are rounding errors, which Adam scales
up to whole steps, so the predictor's result differs by about 0.15% between kinds of processor."""

HASHES = ("250711768aaae739", 5151222782233071428)


def demo(folder):
    dataset = prepare(DataSettings(path="demo", demo_images=(6, 2, 2)), Store(folder))
    images = sorted(zip(dataset.files, dataset.manifest.images, strict=True))
    pixels = np.stack([np.asarray(Image.open(file)) for file, _ in images])
    return [digest([image.references for _, image in images]), pixels.mean(), pixels.std()]


def data(folder):
    names = [f"{number}.png" for number in range(12)]
    for shade, name in enumerate(names):
        Image.new("L", (1, 1), shade).save(folder / name)
    lines = [f'{name}#0\tIt\'s No. {name[:-4]} -- (really), "1 1/2"!\n' for name in names]
    (folder / "x.token").write_text("".join(lines))
    manifest = prepare(DataSettings(path=str(folder / "x.token")), Store(folder / "s")).manifest
    return [digest([(image.id, image.split, image.references) for image in manifest.images])]


def extracted(extractor, folder):
    Image.effect_mandelbrot((90, 70), (-2, -1.2, 1, 1), 30).save(folder / "photo.png")
    pixels = torch.from_numpy(square_pixels(folder / "photo.png", extractor.resolution))
    with torch.no_grad():
        (features,) = extractor.load(torch.device("cpu"))(pixels[None])
    return [float(np.abs(array[:2].astype(float)).mean()) for array in features.values()]


def vit(folder):
    settings = (VitSettings(pretrain=name, resolution=32) for name in ("scratch", "vit21k"))
    return [value for each in settings for value in extracted(Vit(each), folder)]


def detector(folder):
    return extracted(Detector(DetectorSettings(resolution=96)), folder)


def imported(folder):
    path, store = write_hdf5(folder / "a.hdf5"), Store(folder)
    settings = DataSettings(path=str(write_captions(folder / "c.json")), without_images=True)
    dataset, rows = prepare(settings, store), range(4)
    stores = {
        name: Imported(name, path, 50, store).ensure(dataset, rows)
        for name in ("grid", "regions", "boxes")
    }
    return [float(sum(s.read(n, row).sum(dtype=float) for row in rows)) for n, s in stores.items()]


def cnn(folder):
    return extracted(Cnn("resnet18.a1_in1k", 64), folder)


def imported_dataset(folder):
    settings = DataSettings(path=str(write_captions(folder / "c.json")), without_images=True)
    dataset = prepare(settings, Store(folder))
    return dataset, Imported("regions", write_hdf5(folder / "a.hdf5"), 50, Store(folder))


def attributes(folder):
    dataset, regions = imported_dataset(folder)
    source = Attributes(AttributeSettings(lr=0.01), regions, TrainingSet(dataset, [0, 1, 2]))
    return [float(source.reader(dataset, [3])(3).mean(dtype=float))]


def relations(folder):
    dataset, regions = imported_dataset(folder)
    graphs = {image.id: [[0, n, 0]] for n, image in enumerate(dataset.manifest.images)}
    (folder / "r.json").write_text(json.dumps(graphs))
    read = Relations(folder / "r.json", 20, regions, 0).reader(dataset, range(4))
    return [digest([read(row).tolist() for row in range(4)])]


def caption_graphs(folder):
    dataset = prepare(DataSettings(path="demo", demo_images=(6, 2, 2)), Store(folder))
    graphs = CaptionGraphs(None, 2, TrainingSet(dataset, dataset.rows("train")), Store(folder))
    read = graphs.by_caption()
    return [digest(graphs.labels, [[nodes.tolist() for nodes in read(n)] for n in range(6)])]


def xe(folder):
    """Without dropout, since the stream of random numbers is in no key."""
    phase = XE.model_copy(update={"warmup_steps": 3, "clip_norm": 0.5})
    return [epoch["xe"] for epoch in trainer(phase, folder, dropout=0.0).run().history]


def scst_phase(folder):
    baselines = ("greedy", "beam_mean", "leave_one_out")
    runs = (trainer(scst(name, epochs=1), folder / name).run() for name in baselines)
    return [progress.history[0]["reward"] for progress in runs]


def decode(folder):
    model, names = tiny.build("transformer", len(TEXT.vocabulary), **tiny.OLD_LAYERS)
    return beam_search(Policy.encoding([model], [tiny.inputs(names, 1)]), 3, 6).scores[0].tolist()


def score(folder):
    captions = [f"{texts[0]} is here." for texts in TEXT.references]
    found = Scorer().score(list("abcdef"), captions, TEXT.references, "beam:1")
    return [*found.scores.values(), *found.checks.values()]


def model_loss(name, **changes):
    model, names = tiny.build(name, **changes)
    captions = torch.tensor([[[4, 5, 6, 2]], [[7, 2, 0, 0]]])
    terms = model.loss(Batch(tiny.inputs(names, 2), captions), "xe", 0.0)
    return [term.item() for term in terms.values()]


MEASURES = {
    **{
        measure.__name__: measure
        for measure in (demo, data, vit, detector, imported, xe, decode, score)
    },
    **{measure.__name__: measure for measure in (cnn, attributes, relations, caption_graphs)},
    "scst": scst_phase,
}


def check(name, revision, values):
    recorded_revision, recorded = GOLDEN[name]
    assert revision == recorded_revision, f"Record the values of revision {revision}: {values}"
    tolerance = TOLERANCES.get(name, 2e-4)
    expected = [v if isinstance(v, str) else pytest.approx(v, rel=tolerance) for v in recorded]
    assert values == expected, f"Raise the revision of {name}"


@pytest.mark.parametrize("name", PARTS)
def test_a_step_computes_what_its_revision_did(name, tmp_path):
    check(name, PARTS[name].number, MEASURES[name](tmp_path))


@pytest.mark.parametrize("name", tiny.MODELS.entries)
def test_a_model_computes_what_its_revision_did(name):
    entry = tiny.MODELS.entry(name)
    check(name, entry.about.revision, model_loss(name, **tiny.AS_RELEASED.get(name, {})))


def test_raising_a_models_revision_moves_its_key_and_no_other(tmp_path, monkeypatch):
    """This is the remedy that a failure above asks for, so it has to work for every model."""
    folder = shutil.copytree(BUILT_IN, tmp_path / "models")
    monkeypatch.setattr("bench.workspace.models.BUILT_IN", folder)

    def keys():
        return {name: code_key(ModelEntry(name, folder)) for name in tiny.MODELS.entries}

    before = keys()
    assert len(set(before.values())) == len(before)
    for name, entry in tiny.MODELS.entries.items():
        raised = {"about": {"revision": entry.about.revision + 1}}
        (folder / f"{name}.yaml").write_text(json.dumps(raised))
        after = keys()
        assert [model for model in after if after[model] != before[model]] == [name]
        before = after


def test_a_model_at_its_released_revision_has_the_key_in_released_runs(monkeypatch):
    monkeypatch.setattr("bench.store.revisions.edited_modules", dict)  # as if vouched for
    released = {}
    with tarfile.open(Path(__file__).with_name("fixtures") / "released-3002ee9.tar.xz") as archive:
        for member in archive:
            if member.isfile() and member.name.endswith("/run.json"):
                run = json.load(archive.extractfile(member))
                released[run["model"]] = run["code"]

    unrevised = [name for name in released if name in GOLDEN and GOLDEN[name][0] == 1]
    assert unrevised
    for name in unrevised:
        assert code_key(tiny.MODELS.entry(name)) == released[name]


@pytest.mark.parametrize("name", tiny.AS_RELEASED)
def test_a_recipe_with_newer_settings_computes_what_it_did(name):
    assert model_loss(name) == pytest.approx([TODAYS_RECIPES[name]], rel=2e-4)


def test_hashes_and_seeds_do_not_change():
    assert (digest({"b": 1, "a": [0.1]}), derived_seed(0, "xe")) == HASHES
