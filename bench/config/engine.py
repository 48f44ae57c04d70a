"""The two classes that we take from mmengine.

mmengine imports yapf, which caches its grammar in the user's cache folder. It writes that file in
place, so a full disk leaves one that makes every later import fail.
"""

from pickle import UnpicklingError

from platformdirs import user_cache_path

from bench.errors import UserError

__all__ = ["Config", "Registry"]


def _drop_yapfs_cache() -> None:
    folder = user_cache_path("YAPF", "Google")
    try:
        for file in folder.glob("*/*.pickle"):
            file.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(
            f"The cache folder {folder} is damaged, and cannot be written: {error.strerror}. "
            "Delete it, or set XDG_CACHE_HOME to a folder that you can write."
        ) from error


try:
    from mmengine.config import Config
except (EOFError, UnpicklingError):
    _drop_yapfs_cache()
    from mmengine.config import Config
from mmengine.registry import Registry  # noqa: E402
