"""Getting what SPICE needs: CoreNLP 3.6.0 and a Java 11."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from bench.config.settings import SpiceSettings
from bench.data.download import Archive, fetch_archive
from bench.errors import BenchError, UserError
from bench.metrics.spice import JARS, Spice, check_spices_java
from bench.progress import say
from bench.store.keys import file_checksum

RELEASE = "stanford-corenlp-full-2015-12-09"

# Each jar's Maven coordinates and SHA-256 checksum.
ARTIFACTS = {
    JARS[0]: (
        "edu.stanford.nlp:stanford-corenlp:3.6.0",
        "d341d5863276f55782c5ef73212222d6b3b48e02ae1951ab6de7618d28b12742",
    ),
    JARS[1]: (
        "edu.stanford.nlp:stanford-corenlp:3.6.0:jar:models",
        "d285157bd7887ee3018094b5dbae092e49088b023361ccdb550ee1daf9b2c9bd",
    ),
}

# Stanford's own archive of the same release, which only `--mirror` fetches.
CORENLP = Archive(
    f"{RELEASE}.zip", JARS, "c3e8f129d56cbcd9747ee6615736fb4bc023c5ea550e50465fdf3138fdb9a187"
)


def set_up_spice(folder: Path, java: str | None, mirror: str | None) -> SpiceSettings:
    """Install what SPICE needs into `folder`, check that it runs, and return its settings."""
    folder = folder.absolute()
    if java is None:
        java = _install("java", "openjdk=11", folder / "java", "Name a Java 11 with --java")
    check_spices_java(java)

    if mirror:
        fetch_archive(CORENLP, folder, mirror)
    else:
        for name in JARS:
            _fetch_jar(name, folder)

    settings = SpiceSettings(corenlp=str(folder / RELEASE), java=java)
    Spice(settings).check()
    return settings


def _fetch_jar(name: str, folder: Path) -> None:
    """Have Maven fetch one of CoreNLP's jars, unless the right file is there already."""
    coordinates, checksum = ARTIFACTS[name]
    target = folder / RELEASE / name
    if target.is_file() and file_checksum(target) == checksum:
        return

    environment = dict(os.environ)
    maven = shutil.which("mvn")
    if maven is None:
        maven = _install("mvn", "maven", folder / "maven", "Install Maven")
        environment["JAVA_HOME"] = str(folder / "maven/lib/jvm")  # the Java that came with it

    say(f"Fetching {coordinates} with Maven.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        # Maven's own settings choose the repository, so a site's mirror is used.
        command = [maven, "--batch-mode", "--quiet", "dependency:copy"]
        command += [f"-Dartifact={coordinates}", f"-DoutputDirectory={scratch}"]
        done = subprocess.run(command, capture_output=True, text=True, cwd=scratch, env=environment)
        fetched = Path(scratch, name)
        if done.returncode or not fetched.is_file():
            said = (done.stdout + done.stderr).strip()
            raise BenchError(f"Maven could not fetch {coordinates}. It said: {said:.800}")

        found = file_checksum(fetched)
        if found != checksum:
            raise BenchError(
                f"The SHA-256 of {name} is {found}, not {checksum}, so it was not installed. "
                "Delete it from Maven's local repository, and repeat the command."
            )
        fetched.replace(target)


def _install(program: str, package: str, prefix: Path, otherwise: str) -> str:
    """Install a package under `prefix`, unless it is there, and return its program's path."""
    path = prefix / "bin" / program
    if path.exists():
        return str(path)

    # It comes from conda-forge, whose client checks each package's checksum.
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if not conda:
        raise UserError(f"{otherwise}, or install micromamba, which can fetch {package}.")

    say(f"Installing {package} into {prefix}")
    channel = ["--override-channels", "-c", "conda-forge"]
    command = [conda, "create", "-y", "-p", str(prefix), *channel, package]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise BenchError(f"{conda} could not install {package}: {result.stderr[-800:]}")
    return str(path)
