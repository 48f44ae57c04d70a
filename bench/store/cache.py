"""Files that are kept only to save time. Each is checked on use, and rebuilt if damaged."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from bench.errors import UserError
from bench.store.files import atomic, write_json
from bench.store.keys import digest, file_checksum, stamp

_LARGE_BYTES = 10_000_000


def user_cache(*names: str) -> Path:
    """Return a path in the cache that all of a user's workspaces share."""
    return user_cache_path("captionbench").joinpath(*names)


def cached_file(path: Path, write: Callable[[Path], object]) -> Path:
    """Return `path`, after having `write` make the file unless a whole one is there."""
    if not is_whole(path):
        keep(path, write)
    return path


def is_whole(path: Path) -> bool:
    """Tell whether a file is as `keep` left it."""
    try:
        return _seal(path).read_bytes() == _checksum(path)
    except OSError:
        return False


def keep(path: Path, write: Callable[[Path], object]) -> None:
    """Have `write` make a file, and note its checksum beside it."""
    with writing_cache(path), atomic(path) as temporary:
        write(temporary)
        _seal(path).write_bytes(_checksum(temporary))


def cached_value(
    path: Path,
    compute: Callable[[], Any],
    files: Callable[[Any], Iterable[Path]] = lambda value: (),
    must_keep: bool = True,
) -> Any:
    """Return a JSON value, which is computed unless `path` has it whole.

    `files` are those that computing the value writes. It is computed again if one has changed.
    """
    with suppress(OSError, ValueError, TypeError):
        value, seal = json.loads(path.read_bytes())
        if seal == digest(value, _sizes_and_times(files(value))):
            return value
    value = compute()
    with writing_cache(path) if must_keep else suppress(OSError):
        write_json(path, [value, digest(value, _sizes_and_times(files(value)))])
    return value


def kept_checksum(path: Path) -> str:
    """Return a file's SHA-256. No later command reads a large one again unless it has changed."""
    state = stamp(path)
    if state.size < _LARGE_BYTES:
        return file_checksum(path)
    kept = user_cache("checksums", f"{digest(*state)}.json")
    return str(cached_value(kept, lambda: file_checksum(path), must_keep=False))


@contextmanager
def writing_cache(path: Path) -> Iterator[None]:
    """Turn a failure to write this file of a cache into an error that names the remedy."""
    try:
        yield
    except OSError as error:
        is_users = path.is_relative_to(user_cache())
        setting = "XDG_CACHE_HOME" if is_users else "`store` in params.yaml"
        raise UserError(
            f"Cannot write into the cache folder {path.parent}: {error.strerror}. Free some space "
            f"there, or set {setting} to a folder that you can write."
        ) from error


def _seal(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


def _sizes_and_times(files: Iterable[Path]) -> list[tuple[int, int]]:
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]
