"""The data of a snapshot: one archive, which is laid out like the store.

A study's documents all name the same images, so together they pack to a tenth of their size.
"""

import io
import lzma
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.errors import UserError
from bench.store.files import atomic

ARCHIVE = "data.tar.xz"
_UNPACKED = "data"
"""The folder in which the first version of a snapshot has the same files."""

_MEMBER = re.compile(r"studies/\w[\w-]*\.json|[a-z]+/[0-9a-f]{16}/[a-z]+\.json")


def pack(data: Path, archive_path: Path) -> None:
    """Pack a folder's documents. The archive has no dates, so the same data give the same bytes."""
    with atomic(archive_path) as temporary, tarfile.open(temporary, "w:xz") as archive:
        for file in sorted(data.rglob("*.json")):
            content = file.read_bytes()
            member = tarfile.TarInfo(file.relative_to(data).as_posix())
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def unpack(archive_path: Path, data: Path) -> None:
    """Write an archive's documents into a folder. Anything else in the archive is refused."""
    try:
        with tarfile.open(archive_path, "r:xz") as archive:
            for member in archive:
                content = archive.extractfile(member) if member.isfile() else None
                if content is None or not _MEMBER.fullmatch(member.name):
                    raise UserError(
                        f"{archive_path} is no snapshot's data: it holds {member.name!r:.80}."
                    )
                if member.size > shutil.disk_usage(data).free:
                    raise UserError(f"{archive_path} unpacks to more than {data} has free.")

                file = data / member.name
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("wb") as target:
                    shutil.copyfileobj(content, target)
    except (tarfile.TarError, lzma.LZMAError, EOFError) as error:
        raise UserError(f"{archive_path} is damaged: {error}. Restore it from git.") from error


def remove_unpacked(snapshot: Path) -> None:
    """Delete the documents of a snapshot of the first version, which an archive has replaced."""
    data = snapshot / _UNPACKED
    for path in sorted([data, *data.rglob("*")], reverse=True):
        if path.is_file() and _MEMBER.fullmatch(path.relative_to(data).as_posix()):
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()


@contextmanager
def snapshot_data(snapshot: Path) -> Iterator[Path]:
    """Yield a folder with the data of the snapshot in `snapshot`. Without one, it has no files."""
    archive_path = snapshot / ARCHIVE
    if not archive_path.exists():
        yield snapshot / _UNPACKED
        return
    with tempfile.TemporaryDirectory() as folder:
        unpack(archive_path, Path(folder))
        yield Path(folder)
