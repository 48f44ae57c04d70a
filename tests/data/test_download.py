"""Downloads, from a server on this machine."""

import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import ANY

import pytest
from PIL import Image

from bench.data.download import Download, fetch_archive
from bench.errors import BenchError


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def jpeg(grey):
    buffer = io.BytesIO()
    Image.new("L", (8, 8), grey).save(buffer, "JPEG")
    return buffer.getvalue()


FLICKR = {
    "Flickr8k_text.zip": zipped(
        {
            "Flickr8k.token.txt": "1.jpg#0\tA dog .\n2.jpg#0\tA cat .\n",
            "Flickr8k.lemma.token.txt": "1.jpg#0\tother\n",
            "Flickr_8k.trainImages.txt": "1.jpg\n",
            "Flickr_8k.devImages.txt": "2.jpg\n",
        }
    ),
    "Flickr8k_Dataset.zip": zipped(
        {
            "Flicker8k_Dataset/1.jpg": jpeg(0),
            "Flicker8k_Dataset/2.jpg": jpeg(9),
            "__MACOSX/._1.jpg": "",
        }
    ),
}
FLICKR_FOUND = {
    "images": {"train": 1, "val": 1},
    "captions": 2,
    "problems": [],
    "words": ANY,
    "notes": ANY,
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, self.headers.get("Range")
        server.requests.append((self.path, asked))
        if (content := server.files.get(self.path[1:])) is None:
            return self.send_error(404)
        start = int(asked[6:-1]) if asked and server.ranges else 0
        if start >= len(content):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        return self.wfile.write(content[start:][: server.cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.ranges, server.cut = dict(FLICKR), [], True, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def download(bench, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: bench("data", "download", name, "--mirror", server.url, "--json")


def test_a_connection_that_keeps_dropping_is_resumed_and_nothing_is_fetched_twice(
    server, download, tmp_path
):
    server.cut = 100
    assert download("flickr8k").json == FLICKR_FOUND
    assert [asked for _, asked in server.requests[:3]] == [None, "bytes=100-", "bytes=200-"]
    server.requests.clear()
    assert download("flickr8k").json == FLICKR_FOUND
    assert not server.requests
    assert not list(tmp_path.rglob("*.partial")) + list(tmp_path.rglob("__MACOSX"))


@pytest.mark.parametrize(("have", "ranges"), [(50, True), (50, False), (None, True)])
def test_an_interrupted_command_goes_on(server, download, tmp_path, have, ranges):
    (folder := tmp_path / "data/flickr8k").mkdir(parents=True)
    (folder / "Flickr8k_text.zip.partial").write_bytes(start := FLICKR["Flickr8k_text.zip"][:have])
    server.ranges = ranges
    assert download("flickr8k").json == FLICKR_FOUND
    assert server.requests[0][1] == f"bytes={len(start)}-"


def test_coco_lands_where_the_paper_profile_looks(server, download, tmp_path):
    image = {
        "filepath": "val2014",
        "filename": "1.jpg",
        "split": "val",
        "sentences": [{"raw": "a"}],
    }
    server.files = {
        "caption_datasets.zip": zipped(
            {"dataset_coco.json": json.dumps({"images": [image]}), "dataset_flickr8k.json": "{}"}
        ),
        "annotations_trainval2014.zip": zipped({"annotations/captions_val2014.json": "{}"}),
        "image_info_test2014.zip": zipped({"annotations/image_info_test2014.json": "{}"}),
        **{f"{s}2014.zip": zipped({f"{s}2014/1.jpg": jpeg(0)}) for s in ("train", "val", "test")},
    }
    assert download("coco").json == {
        "images": {"val": 1},
        "captions": 1,
        "problems": [],
        "words": ANY,
        "notes": ANY,
    }
    assert (tmp_path / "data/coco/annotations/image_info_test2014.json").exists()


@pytest.mark.parametrize(
    ("content", "cut", "message"),
    [(None, None, "404"), (b"<html>Moved</html>", None, "damaged"), (b"zip", 0, "closed early")],
)
def test_failures_are_named(server, download, content, cut, message):
    server.files["Flickr8k_text.zip"], server.cut = content, cut
    outcome = download("flickr8k")
    assert outcome.status == 1
    assert message in outcome.err


def test_a_wrong_checksum_unpacks_nothing_and_no_member_leaves_the_folder(server, tmp_path):
    server.files["a.zip"] = zipped({"../../out.jar": "x"})
    with pytest.raises(BenchError, match="SHA-256"):
        fetch_archive(Download(f"{server.url}/a.zip", ("*.jar",), "0" * 64), tmp_path / "a/b")
    assert not list(tmp_path.rglob("*.jar"))
    fetch_archive(Download(f"{server.url}/a.zip", ("*.jar",)), tmp_path / "a/b")
    assert list(tmp_path.rglob("*.jar")) == [tmp_path / "a/b/out.jar"]


def test_chairs_word_list_must_have_its_checksum(server, download, tmp_path, real_data):
    words = (real_data / "chair/synonyms.txt").read_bytes()
    server.files = {"synonyms.txt": words + b"unicorn\n"}
    assert "SHA-256" in download("chair").err
    assert not list(tmp_path.rglob("synonyms*"))
    server.files = {"synonyms.txt": words}
    assert (tmp_path / download("chair").json["synonyms"]).read_bytes() == words

    (tmp_path / "data/chair/synonyms.txt").write_text("mine")
    assert download("chair").status == 2
    assert (tmp_path / "data/chair/synonyms.txt").read_text() == "mine"
