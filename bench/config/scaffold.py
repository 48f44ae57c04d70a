"""Making a new workspace from the files that ship with the package."""

import re
from pathlib import Path

from bench.config.workspace import BUNDLED
from bench.errors import UserError, first_few, unknown
from bench.storage.files import write_text
from bench.text import read_yaml

_FILES = (
    "params.yaml",
    "dvc.yaml",
    ".dvcignore",
    ".dvc/config",
    "data/README.md",
    "models/README.md",
    "reports/README.md",
)
_CHECKOUT_ONLY = "# checkout only"
_GENERATED = {
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    ".gitignore": "__pycache__/\n/.store/\n/outputs/\n/data/*\n!/data/README.md\n",
}


def create_workspace(folder: Path, profile: str | None = None) -> bool:
    """Write the workspace's files, overwriting none. Returns whether it is under git."""
    studies = [f"ablations/{file.name}" for file in sorted((BUNDLED / "ablations").glob("*.*"))]
    files = dict(_GENERATED)
    for name in (*_FILES, *studies):
        lines = (BUNDLED / name).read_text("utf-8").splitlines(keepends=True)
        files[name] = "".join(line for line in lines if _CHECKOUT_ONLY not in line)
    if profile is not None:
        if profile not in (known := read_yaml(BUNDLED / "params.yaml")["profiles"]):
            raise unknown("profile", profile, known)
        files["params.yaml"] = re.sub(
            r"(?m)^profile: \S+", f"profile: {profile}", files["params.yaml"]
        )
    here = folder.absolute()
    under_git = any((parent / ".git").exists() for parent in (here, *here.parents))
    if not under_git:
        files[".dvc/config.local"] = "[core]\n    no_scm = true\n"
    if folder.is_file():
        raise UserError(f"{folder} is a file, not a folder.")
    if (folder / ".gitignore").exists():
        files[".gitignore"] = f"{(folder / '.gitignore').read_text('utf-8')}\n{files['.gitignore']}"
    if taken := [name for name in files if name != ".gitignore" and (folder / name).exists()]:
        raise UserError(f"{folder} already has {first_few(taken, 3)}. Nothing was written.")
    for name, text in files.items():
        write_text(folder / name, text)
    return under_git
