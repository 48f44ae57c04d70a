"""Getting what SPICE needs: CoreNLP 3.6.0 and a Java 11."""

import shutil
import subprocess
import sys
from pathlib import Path

from bench.config.settings import SpiceSettings
from bench.data.download import Archive, fetch_archive
from bench.errors import BenchError, UserError
from bench.metrics.spice import JARS, Spice, check_java
from bench.progress import say

RELEASE = "stanford-corenlp-full-2015-12-09"
CORENLP = Archive(
    f"https://downloads.cs.stanford.edu/nlp/software/{RELEASE}.zip",
    JARS,
    "c3e8f129d56cbcd9747ee6615736fb4bc023c5ea550e50465fdf3138fdb9a187",
)


def set_up_spice(folder: Path, java: str | None, mirror: str | None) -> SpiceSettings:
    """Install what SPICE needs into `folder`, check that it runs, and return its settings."""
    folder = folder.absolute()
    java = java or _install_java(folder / "java")
    check_java(java)
    fetch_archive(CORENLP, folder, mirror)
    settings = SpiceSettings(corenlp=str(folder / RELEASE), java=java)
    Spice(settings).check()
    return settings


def _install_java(prefix: Path) -> str:
    """Install Java 11 under `prefix`, unless it is there, and return the program's path."""
    java = prefix / ("Library/bin/java.exe" if sys.platform == "win32" else "bin/java")
    if java.exists():
        return str(java)

    # It comes from conda-forge, whose client checks each package's checksum.
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if not conda:
        raise UserError("Name a Java 11 with --java, or install micromamba, which can fetch one.")

    say(f"Installing Java 11 into {prefix}")
    channel = ["--override-channels", "-c", "conda-forge"]
    command = [conda, "create", "-y", "-p", str(prefix), *channel, "openjdk=11"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise BenchError(f"{conda} could not install Java 11: {result.stderr[-800:]}")
    return str(java)
