"""A model's whole folder is downloaded once, and then needs no network."""

from fnmatch import fnmatch

import pytest

from bench.errors import UserError
from bench.features.hub import commit_of, hub_file, model_folder


class Hub:
    """Stands in for the hub's client, with one repository and a cache."""

    def __init__(self, cache):
        self.files = ["config.json", "preprocessor_config.json", "model.safetensors", "model.py"]
        self.snapshot = cache / "snapshots/abc"
        self.snapshot.mkdir(parents=True)
        self.is_offline = False

    def try_to_load_from_cache(self, repository, file, revision):
        return str(self.snapshot / file) if (self.snapshot / file).is_file() else None

    def snapshot_download(self, repository, revision, allow_patterns):
        assert (repository, revision) == ("someone/vit", "abc")
        if self.is_offline:
            raise ConnectionError("no route")
        for file in self.files:
            if any(fnmatch(file, pattern) for pattern in allow_patterns):
                (self.snapshot / file).write_text("{}")
        return str(self.snapshot)

    def hf_hub_download(self, repository, file, revision):
        return f"{self.snapshot_download(repository, revision, [file])}/{file}"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path)
    for name in ("try_to_load_from_cache", "snapshot_download", "hf_hub_download"):
        monkeypatch.setattr(f"huggingface_hub.{name}", getattr(hub, name))
    return hub


def test_single_files_are_completed_to_a_folder_without_its_code(hub):
    weights = hub_file("someone/vit@abc")
    folder = model_folder("someone/vit@abc")
    assert (folder, commit_of(folder)) == (weights.parent, "abc")
    assert {file.name for file in folder.iterdir()} == set(hub.files) - {"model.py"}

    hub.is_offline = True
    assert model_folder("someone/vit@abc") == folder


def test_a_folder_that_cannot_be_completed_is_refused(hub):
    hub_file("someone/vit@abc", "config.json")
    hub.is_offline = True
    with pytest.raises(UserError, match=r"Cannot get the weights of someone/vit@abc.* no route"):
        model_folder("someone/vit@abc")

    hub.is_offline = False
    hub.files.remove("model.safetensors")
    with pytest.raises(UserError, match="needs all its weights"):
        model_folder("someone/vit@abc")
