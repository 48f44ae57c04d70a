"""A feature extractor is one file in the workspace."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import bench as api
from bench.config.settings import DataSettings
from bench.data.prepare import prepare
from bench.features.sources import input_files
from bench.store.store import Store
from tests.helpers.feature_files import Reading, sources_of
from tests.helpers.manual import FILES, save
from tests.helpers.user_models import USER_MODEL, USER_RECIPE

CPU = torch.device("cpu")
COLOURS = FILES["features/colours.py"]
NETWORK = """
import numpy as np
import torch
from bench.features.extractor import FeatureExtractor
from ._sizes import WIDTH

class Net(FeatureExtractor):
    name = "net"
    width = WIDTH
    weights = ["weights/gain.txt", "weights/more"]

    def load(self, weights, device):
        self.gain = float(weights[0].read_text())
        self.layer = torch.nn.Linear(3, WIDTH).to(device)

    def extract(self, photos):
        means = torch.tensor(np.stack([np.asarray(photo).mean((0, 1)) for photo in photos]))
        return self.gain * self.layer(means.float())
"""


@pytest.fixture
def root(tmp_path):
    """A workspace with both extractors, which is not the current folder."""
    (tmp_path / "params.yaml").touch()
    save(tmp_path, "features/colours.py", COLOURS)
    save(tmp_path, "features/net.py", NETWORK)
    save(tmp_path, "features/_sizes.py", "WIDTH = 5")
    save(tmp_path, "weights/gain.txt", "2")
    save(tmp_path, "weights/more/part.bin", "1")
    return tmp_path


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Photos for two shards."""
    store = Store(tmp_path_factory.mktemp("photos"))
    return prepare(DataSettings(path="demo", demo_images=(66, 2, 2)), store)


@pytest.fixture
def direct(workspace):
    """The manual's example."""
    save(workspace, "features/colours.py", COLOURS)
    save(workspace, "models/direct.py", USER_MODEL.replace('"grid"', '"colours"'))
    save(workspace, "models/direct.yaml", USER_RECIPE)
    return workspace


def sources(root, *names):
    return sources_of(names, Store(root / ".store"), root)


@pytest.mark.long
def test_the_manuals_extractor_is_listed_checked_projected_and_trained_on(direct, bench):
    (listed,) = (model for model in bench("models", "--json").json if model["name"] == "direct")
    assert listed["inputs"] == ["colours"]

    stored = set(direct.glob(".store/features/*"))
    save(direct, "ablations/own.yaml", "title: Own\nrows: [{model: direct}]")
    assert bench("doctor", "own", "--json").json["problems"] == []
    assert bench("ablate", "own", "--dry-run").status == 0
    assert set(direct.glob(".store/features/*")) == stored

    trained = bench("train", "direct", "--json")
    run = trained.json["run"]
    assert "Extracting features of 28 images: the feature extractor colours" in trained.err
    again = bench("train", "direct", "--json")
    assert (again.json["run"], "Extracting" in again.err) == (run, False)
    photo = next(direct.glob(".store/local/demo/*/*.png"))
    assert bench("caption", run, photo).status == 0

    save(direct, "features/colours.py", COLOURS.replace("/ 255", "/ 128"))
    assert "was trained on other colours" in bench("caption", run, photo).err
    assert bench("train", "direct", "--json").json["run"] != run


@pytest.mark.long
def test_worker_processes_read_it(direct, bench):
    sweep = ["ablate", "--model=direct", "--grid=decoder_dim=8,16", "--set=xe.epochs=1"]
    rows = bench(*sweep, "--jobs=2", "--json").json
    assert ["CIDEr" in row["scores"] for row in rows] == [True, True]


def test_the_doctor_names_missing_weights_and_wrong_output(direct, bench):
    save(direct, "ablations/own.yaml", "title: Own\nrows: [{model: direct}]")
    save(direct, "features/colours.py", f"{COLOURS}    weights = ['gone.pt']")
    assert "gone.pt are missing" in bench("doctor", "own", "--json").out
    save(direct, "features/colours.py", COLOURS.replace("width = 3", "width = 4"))
    assert "the shape [16, 3]" in bench("doctor", "own", "--json").out


def test_each_image_gets_its_own_array_stored_or_new(root, dataset):
    rows = [0, 17, 69]
    both = sources(root, "colours", "net")
    reader = both.reader(dataset, rows)
    (stored,) = reader.batches([rows], CPU)
    (fresh,) = both.from_photos([dataset.photos[row] for row in rows], CPU)

    for row, values in zip(rows, stored["colours"].values, strict=True):
        small = Image.open(dataset.photos[row]).convert("RGB").resize((4, 4))
        np.testing.assert_allclose(values, np.asarray(small).reshape(16, 3) / 255, rtol=1e-6)
    assert stored["net"].values.shape == (3, 1, 5)
    for name in ("colours", "net"):
        assert_close(fresh[name].values, stored[name].values, rtol=1e-4, atol=1e-4)
    assert both.widths(reader, 0) == {"colours": 3, "net": 5}
    assert both.revisions() == set()  # a run looks each of these up in `PARTS`


def test_an_extraction_goes_on_at_the_missing_shard(root, dataset):
    features = sources(root, "net").stored["net"].ensure(dataset, range(70))
    kept, lost = features.path(0).stat().st_ino, features.path(1).read_bytes()
    features.path(1).unlink()

    torch.manual_seed(1)
    resumed = sources(root, "net")
    assert list(resumed.lacking(dataset, range(70)).values()) == [[1]]
    resumed.ensure(dataset, range(70))
    assert (features.path(0).stat().st_ino, features.path(1).read_bytes()) == (kept, lost)


@pytest.mark.parametrize(
    ("file", "text", "moves"),
    [
        ("features/net.py", NETWORK.replace("self.gain *", "-self.gain *"), True),
        ("features/_sizes.py", "WIDTH = 6", True),
        ("weights/gain.txt", "3", True),
        ("weights/more/part.bin", "2", True),
        ("weights/more/inner/new.bin", "1", True),
        ("features/net.py", f"# A comment.\n{NETWORK}", False),
        ("features/colours.py", f"{COLOURS}X = 1", False),
        ("weights/more/.cache/lock", "", False),
    ],
    ids=lambda value: str(value)[:26],
)
def test_its_key_follows_its_code_and_its_weights(root, dataset, file, text, moves):
    before = sources(root, "net").keys(dataset)
    save(root, file, text)
    assert (sources(root, "net").keys(dataset) != before) == moves


def test_its_key_holds_no_path(root, dataset):
    before = sources(root, "net").keys(dataset)
    moved = root.rename(root.with_name("moved"))
    assert sources(moved, "net").keys(dataset) == before


def test_an_export_is_told_the_files_of_the_models_inputs_alone(root):
    files = input_files(Reading(names=("grid", "net")), root)
    assert files.code == [root / "features/_sizes.py", root / "features/net.py"]
    assert files.weights == [root / "weights/gain.txt", root / "weights/more/part.bin"]
    assert input_files(Reading(names=("grid",)), root) == ([], [])


def test_an_optional_input_comes_once_its_file_is_there(root):
    def names():
        return list(sources_of([], Store(root), root, optional=("colours",)).stored)

    assert names() == ["colours"]
    (root / "features/colours.py").unlink()
    assert names() == []


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("None", "one array for each photo, but gave 0 for 1"),
        ("[np.ones(3)]", "one array for each photo, but gave 1 for 16"),
        ("[np.ones((3, 16)) for _ in photos]", r"\.png the shape \[3, 16\].*\[tokens, 3\]"),
        ("[np.ones((4, 4, 3)) for _ in photos]", r"the shape \[4, 4, 3\]"),
        ("[np.full(3, np.nan) for _ in photos]", r"\.png NaN or infinity"),
        ("['red' for _ in photos]", "no array of numbers"),
        ("np.random.default_rng().random((len(photos), 9, 3))", "other features the second time"),
    ],
)
def test_wrong_output_is_named_and_not_stored(root, dataset, result, message):
    save(root, "features/colours.py", COLOURS.replace("return [", f"return {result}  # "))
    with pytest.raises(api.UserError, match=f"extractor colours .*{message}"):
        sources(root, "colours").ensure(dataset, [0])
    assert not list(root.glob(".store/features/*/*.safetensors"))


@pytest.mark.parametrize(
    ("old", "new", "asked", "message"),
    [
        ('"colours"', '"grid"', "grid", r"colours\.py defines the model input grid, but there is"),
        ('"colours"', '"net"', "net", "defines the model input net, but there is one"),
        ('"colours"', '"patches"', "patches", "has the name of a built-in input"),
        ('"colours"', '"cnn0"', "cnn0", "has the name of a built-in input"),
        ("width = 3", "", "colours", "needs a `width`"),
        ("width = 3", "width = 3; weights = 'a.pt'", "colours", "`weights` as a list"),
        ("def extract", "def extracts", "colours", "needs a method `extract`"),
        ("", "", "colors", "Unknown model input 'colors'. Did you mean 'colours'"),
    ],
)
def test_a_faulty_class_or_name_is_refused(root, old, new, asked, message):
    save(root, "features/colours.py", COLOURS.replace(old, new))
    with pytest.raises(api.UserError, match=message):
        sources(root, asked)
