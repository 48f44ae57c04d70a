"""A damaged cache is rebuilt, and one that cannot be written is named."""

import gzip
import hashlib
import os
import subprocess
import sys

import pytest

import bench as api
from bench.config.settings import DataSettings
from bench.data.prepare import prepare
from bench.features.hub import hub_file
from bench.metrics import meteor as paraphrases
from bench.metrics import truth
from bench.store.cache import kept_checksum
from bench.store.store import Store
from tests.helpers.captions import CAPTIONS, REFERENCES


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def test_a_cut_paraphrase_table_is_made_again(cache, monkeypatch):
    lines = [["0.5", f"a dog {n}", f"a hound {n}"] for n in range(500)]
    monkeypatch.setattr(paraphrases, "_matching_lines", lambda phrases: iter(lines))
    table = paraphrases.paraphrase_table(["a dog"])
    whole = gzip.decompress(table.read_bytes())
    cut(table)
    assert gzip.decompress(paraphrases.paraphrase_table(["a dog"]).read_bytes()) == whole


@pytest.mark.parametrize(
    "damage", [cut, lambda file: file.write_text(file.read_text().replace("dog", "dig"))]
)
def test_damaged_references_are_tokenized_again(cache, monkeypatch, damage):
    monkeypatch.setattr(truth, "_WORTH_KEEPING", 1)
    expected = api.score(CAPTIONS, REFERENCES, meteor=False).scores
    damage(*cache.glob("captionbench/references/*"))
    assert api.score(CAPTIONS, REFERENCES, meteor=False).scores == expected


def test_a_cache_that_cannot_be_written_is_named_with_its_remedy(cache, monkeypatch):
    monkeypatch.setattr(truth, "_WORTH_KEEPING", 1)
    cache.write_text("A file, in which no folder can be made.")
    with pytest.raises(api.UserError, match=r"cache folder .*references.*XDG_CACHE_HOME"):
        api.score(CAPTIONS, REFERENCES, meteor=False)


def test_the_stores_own_caches_are_made_again(tmp_path):
    settings = DataSettings(path="demo", demo_images=(3, 1, 1))
    dataset = prepare(settings, Store(tmp_path))
    for file in (dataset.files[0], *tmp_path.glob("local/sources/*"), *tmp_path.glob("data/*/*")):
        cut(file)
    assert prepare(settings, Store(tmp_path)) == dataset


def test_yapfs_empty_cache_stops_no_command(cache):
    command = [sys.executable, "-c", "import bench.config.engine"]
    subprocess.run(command, check=True)
    grammars = list(cache.glob("YAPF/*/*.pickle"))
    assert grammars
    for file in grammars:
        file.write_bytes(b"")
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("is_shared", [False, True])
def test_cut_weights_in_the_hubs_cache_are_fetched_again_from_the_named_commit(
    tmp_path, monkeypatch, is_shared
):
    blob = tmp_path / hashlib.sha256(b"weights").hexdigest()
    link = tmp_path / "model.safetensors"
    asked = []

    def download(repository, name, revision):
        asked.append((repository, revision))
        if is_shared:  # the hub keeps one copy for all repositories, under its Xet hash
            blob.symlink_to("f" * 64)
        blob.write_bytes(b"weights")
        link.symlink_to(blob)
        return link

    def cached(*_, **__):
        return str(link) if link.exists() else None

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", cached)
    for damage in (lambda file: None, cut, lambda file: None):
        damage(hub_file("someone/vit@abc123").resolve())
    assert (link.read_bytes(), asked) == (b"weights", [("someone/vit", "abc123")] * 2)


def test_a_large_files_kept_checksum_follows_an_edit_that_hides_its_time(cache, tmp_path):
    path = tmp_path / "weights"
    path.write_bytes(bytes(10_000_000))
    before, status = kept_checksum(path), path.stat()
    assert len(list(cache.glob("captionbench/checksums/*"))) == 1
    with path.open("r+b") as file:
        file.write(b"1")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert before != kept_checksum(path) == hashlib.sha256(path.read_bytes()).hexdigest()
