"""Fetching datasets and other archives, with resume."""

import shutil
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from filelock import FileLock

from bench.errors import BenchError, UserError, unknown
from bench.progress import progress_bar, say
from bench.store.files import PARTIAL, write_text
from bench.store.keys import file_checksum

SILENT_SECONDS = 60
ATTEMPTS = 5
"""In a row that bring no new byte."""


class Download(NamedTuple):
    url: str
    wanted: tuple[str, ...]
    """Patterns for the members to unpack. Without any, the file is no archive, and is kept."""
    sha256: str | None = None


_COCO = "http://images.cocodataset.org"
_FLICKR = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"
_KARPATHY = "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip"
DATASETS = {
    "coco": [
        Download(_KARPATHY, ("dataset_coco.json",)),
        Download(
            f"{_COCO}/annotations/annotations_trainval2014.zip",
            ("captions_*.json", "instances_val2014.json"),
        ),
        Download(f"{_COCO}/annotations/image_info_test2014.zip", ("*.json",)),
        *(Download(f"{_COCO}/zips/{s}2014.zip", ("*.jpg",)) for s in ("train", "val", "test")),
    ],
    "flickr8k": [
        Download(f"{_FLICKR}/Flickr8k_text.zip", ("Flickr8k.token.txt", "*Images.txt", "readme*")),
        Download(f"{_FLICKR}/Flickr8k_Dataset.zip", ("*.jpg",)),
    ],
}
CHAIR = "chair"
_CHAIR_COMMIT = "6e4d33c4bedf6dfcd24c61bf527f40714717be47"
CHAIR_WORDS = Download(
    f"https://raw.githubusercontent.com/LisaAnne/Hallucination/{_CHAIR_COMMIT}/data/synonyms.txt",
    wanted=(),
    sha256="b685537b36fe21b791c87151b96a991ceb582edff19f3da204dcc7a7905502f2",
)


def download_dataset(name: str, folder: Path, mirror: str | None) -> None:
    if name not in DATASETS:
        raise unknown("dataset", name, [*DATASETS, CHAIR])
    for archive in DATASETS[name]:
        fetch_archive(archive, folder, mirror)


def fetch_archive(archive: Download, folder: Path, mirror: str | None = None) -> None:
    """Download and unpack, unless that was done. A mirror serves the file under the same name."""
    name = archive.url.rpartition("/")[2]
    path, done = folder / f"{name}{PARTIAL}", folder / f".{name}.unpacked"
    if not archive.wanted:
        done = folder / name
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".download.lock"):
        if done.exists() and not archive.wanted and file_checksum(done) != archive.sha256:
            raise UserError(
                f"{done} is not its authors' file. Move it, or name a folder with --to."
            )
        if done.exists():
            return
        url = f"{mirror.rstrip('/')}/{name}" if mirror else archive.url
        say(f"Downloading {url}")
        _download(url, path)
        try:
            if archive.sha256 and (found := file_checksum(path)) != archive.sha256:
                raise zipfile.BadZipFile(f"its SHA-256 is {found}, not {archive.sha256}")
            if not archive.wanted:
                path.replace(done)
                return
            _unpack(path, folder, lambda member: any(map(member.match, archive.wanted)))
        except (zipfile.BadZipFile, zlib.error) as error:
            path.unlink()
            raise BenchError(f"{url} arrived damaged and was deleted: {error}.") from error
        write_text(done, f"{url}\n")
        path.unlink()


def _download(url: str, path: Path) -> None:
    path.touch()
    fruitless, largest = 0, path.stat().st_size
    while True:
        try:
            return _continue_download(url, path)
        except (urllib.error.URLError, HTTPException, ConnectionError, TimeoutError) as error:
            size = path.stat().st_size
            fruitless, largest = (0 if size > largest else fruitless + 1), max(size, largest)
            refused = isinstance(error, urllib.error.HTTPError) and error.code < 500
            if refused or fruitless == ATTEMPTS:
                raise BenchError(
                    f"Cannot download {url}: {error}. Repeat the command to resume."
                ) from error


def _continue_download(url: str, path: Path) -> None:
    have = path.stat().st_size
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urllib.request.urlopen(request, timeout=SILENT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == 416:  # nothing lies past what we have
            return
        raise
    with response:
        have = have if response.status == 206 else 0  # a server may ignore the range
        length = response.headers.get("Content-Length")
        total = have + int(length) if length else 0
        with path.open("ab" if have else "wb") as file, progress_bar("", total, "B", have) as bar:
            while chunk := response.read1(2**20):
                bar.update(file.write(chunk))
    if path.stat().st_size < total:
        raise ConnectionError("the connection closed early")


def _unpack(path: Path, folder: Path, wanted: Callable[[PurePosixPath], bool]) -> None:
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if wanted(PurePosixPath(member.filename)) and "__MACOSX" not in member.filename
        ]
        if not members:
            raise zipfile.BadZipFile("it holds none of the expected files")
        if (size := sum(member.file_size for member in members)) > shutil.disk_usage(folder).free:
            raise BenchError(f"Unpacking {path} needs {size / 1e9:.1f} GB, more than is free.")
        with progress_bar("Unpacking", len(members), "file") as bar:
            for member in members:
                archive.extract(member, folder)  # which keeps every name inside the folder
                bar.update()
