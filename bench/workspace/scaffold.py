"""Making a new workspace, or renewing one, from the files that ship with the package."""

import io
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from bench.config.params import BUNDLED
from bench.config.text import read_text
from bench.errors import UserError, first_few, unknown

PIPELINE_VERSION = 2
"""What the stage `plan` of today's `dvc.yaml` has for its `meta.version`."""

_OF_DVC = ("dvc.yaml", ".dvcignore", ".dvc/plots/curves.json", ".dvc/plots/sweeps.json")
_OTHERS = ("params.yaml", ".dvc/config", "data/README.md", "models/README.md", "reports/README.md")
_DVC_IGNORED = "/config.local\n/tmp\n/cache\n"
_GIT_IGNORED = """\
__pycache__/
/.store/
/outputs/
/logs/
/dvc_plots/
/*.zip
/data/*
!/data/README.md
/reports/*
!/reports/README.md
!/reports/snapshots/
"""


def create_workspace(folder: Path, profile: str | None = None) -> bool:
    """Write a workspace's files, and overwrite none. Return whether the folder is under git."""
    if folder.is_file():
        raise UserError(f"{folder} is a file, not a folder.")
    studies = [f"ablations/{file.name}" for file in sorted((BUNDLED / "ablations").glob("*.*"))]
    files = _shipped([*_OTHERS, *_OF_DVC, *studies])
    files[".dvc/.gitignore"] = _DVC_IGNORED
    if profile is not None:
        files["params.yaml"] = _with_profile(files["params.yaml"], profile)

    here = folder.absolute()
    under_git = any((parent / ".git").exists() for parent in (here, *here.parents))
    if not under_git:
        files[".dvc/config.local"] = "[core]\n    no_scm = true\n"

    taken = [name for name in files if (folder / name).exists()]
    if taken:
        raise UserError(f"{folder} already has {first_few(taken, 3)}. Nothing was written.")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    _extend_gitignore(folder)
    return under_git


def renew_pipeline(folder: Path) -> list[Path]:
    """Give a workspace today's DVC files. Return where those that differed are kept."""
    from dvc.config import Config

    kept = []
    for name, text in _shipped(_OF_DVC).items():
        path = folder / name
        if path.exists() and path.read_bytes() not in (
            text.encode(),
            (BUNDLED / name).read_bytes(),
        ):
            names = (path.with_name(f"{path.name}.old{number or ''}") for number in count())
            kept.append(path.rename(next(each for each in names if not each.exists())))
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
    _extend_gitignore(folder)
    if why_stored_twice(folder):
        with Config(str(folder / ".dvc")).edit() as config:
            config["cache"]["type"] = "hardlink,reflink,copy"
    return kept


def add_profiles(folder: Path, profiles: Mapping[str, Any]) -> str:
    """Return the text of a workspace's `params.yaml` with further profiles, and its comments."""
    params = _yaml().load(read_text(folder / "params.yaml"))
    params["profiles"].update(profiles)
    return as_yaml(params)


def _shipped(names: Iterable[str]) -> dict[str, str]:
    files = {name: (BUNDLED / name).read_text("utf-8") for name in names}
    files["dvc.yaml"] = _without_our_source(files["dvc.yaml"])
    return files


def _extend_gitignore(folder: Path) -> None:
    path = folder / ".gitignore"
    present = path.read_bytes().splitlines() if path.exists() else []
    lacking = [line for line in _GIT_IGNORED.splitlines() if line.encode() not in present]
    # A later line may undo an earlier one, so all from the first that lacks on are written.
    if lacking:
        lines = _GIT_IGNORED[_GIT_IGNORED.index(f"{lacking[0]}\n") :]
        with path.open("a", encoding="utf-8") as file:
            file.write(f"\n{lines}" if present else lines)


def _with_profile(text: str, profile: str) -> str:
    params = _yaml().load(text)
    if profile not in params["profiles"]:
        raise unknown("profile", profile, params["profiles"])
    params["profile"] = profile
    return as_yaml(params)


def _without_our_source(text: str) -> str:
    """In the checkout the report depends on the templates, which a workspace does not have."""
    pipeline = _yaml().load(text)
    pipeline["stages"]["report"]["deps"].remove("bench/reporting")
    return as_yaml(pipeline)


def _yaml() -> YAML:
    """Return a parser that writes a file back with its comments and its layout."""
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 200
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def as_yaml(content: Any) -> str:
    text = io.StringIO()
    _yaml().dump(content, text)
    return text.getvalue()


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
