"""Whether DVC's cache shares its files with the store, or holds a second copy of them."""

from pathlib import Path

_DVC_DEFAULT = ["reflink", "copy"]


def why_stored_twice(workspace: Path) -> str | None:
    """Return why `dvc repro` would copy every feature and checkpoint, or None if it links them."""
    from dvc.config import Config

    if not (workspace / ".dvc").is_dir():
        return None
    types = Config(str(workspace / ".dvc"))["cache"].get("type") or _DVC_DEFAULT

    # DVC takes a stage's outputs into its cache by a hard link only if that type is the first.
    if types[0] == "hardlink":
        return None
    return (
        f"DVC's cache.type is {','.join(types)}. Unless hardlink comes first, DVC stores every "
        "feature and checkpoint a second time on most file systems."
    )
