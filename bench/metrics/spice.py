"""SPICE: the F-score between the scene graphs of a caption and of its references.

It runs pycocoevalcap's jar, with a CoreNLP and a Java that the user has set up. The jar's own
wrapper downloads into site-packages without a checksum. The jar needs Java's JavaScript engine,
which Java 15 removed, so the Java of the other metrics cannot run it.
"""

import json
import os
import platform
import re
import resource
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from bench.config.settings import SpiceSettings
from bench.data.download import Download, fetch_archive
from bench.data.tokenizer import JAVA_OPTIONS, jar, java_environment
from bench.errors import BenchError, UserError
from bench.metrics.registry import Percentage, References
from bench.progress import progress_bar, say, warn
from bench.store.cache import is_whole, keep, user_cache
from bench.store.files import atomic
from bench.store.keys import digest, file_checksum
from bench.store.revisions import edits

JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")

MAX_WORDS = 128
"""The parser's time grows with the cube of a caption's length, and its memory with the square."""
_COPIES_WORTH_A_START = 300  # starting the jar takes about as long as parsing this many
_LONG_WORDS = 50
_START_SECONDS = 600.0
_OUT_OF_MEMORY = "ran out of memory"  # CoreNLP tells of this in no other way
_CAPTIONS_AT_ONCE = 20_000
"""Each lot is cached once it is parsed, so an interruption loses at most one."""


class Spice(Percentage):
    name = "SPICE"
    needs_setup = True
    position = 5
    signature = "spice:1.0"

    def __init__(self, settings: SpiceSettings) -> None:
        self._jar = SpiceJar(settings)
        self._tried = False

    def check(self) -> None:
        """Score one sentence against itself, to learn of a broken set-up before any training."""
        if self._tried:
            return
        sentence = "a red dog runs on the grass"
        # Nothing is kept, or a later check would pass without starting the parser.
        (found,) = self._f_scores([sentence], [[sentence]], keep_for=[])
        if found < 0.9999:
            raise BenchError(f"SPICE gave {100 * found:.1f} for a caption equal to its reference.")
        self._tried = True

    def key(self, official_key: str) -> str:
        return digest("spice", official_key, *edits(__name__))

    def per_image(self, candidates: Sequence[str], references: References) -> list[float]:
        all_references = [text for texts in references for text in texts]
        return self._f_scores(candidates, references, keep_for=all_references)

    def _f_scores(
        self, candidates: Sequence[str], references: References, keep_for: Sequence[str]
    ) -> list[float]:
        results = self._jar.run(candidates, references, keep_for=keep_for)
        return [float(result["scores"]["All"]["f"]) for result in results]


def check_spices_java(java: str) -> None:
    """Raise unless this program is a Java that can run the jar."""
    try:
        said = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=60).stderr
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"SPICE's Java, {java}, does not start: {error}") from error
    version = re.search(r'version "(?:1\.)?([0-9]+)', said)
    if not version or not 8 <= int(version[1]) <= 14:
        raise UserError(f"SPICE needs Java 11 (8 to 14 will do), but {java} says: {said:.200}")


class SpiceJar:
    """Parses and scores captions, with a new Java process for each call."""

    def __init__(self, settings: SpiceSettings) -> None:
        self._java = str(Path(settings.java).expanduser())
        self._jars = [Path(settings.corenlp, name).expanduser().absolute() for name in JARS]
        for path in self._jars:
            if not path.is_file():
                raise UserError(f"SPICE needs {path}. `bench setup-spice` downloads it.")
        check_spices_java(self._java)

    def run(
        self,
        candidates: Sequence[str],
        references: Sequence[Sequence[str]],
        *,
        keep_for: Sequence[str] = (),
        with_tuples: bool = False,
    ) -> list[dict[str, Any]]:
        """Return the jar's result for each candidate, in order.

        The parsed captions are kept for later calls with the same `keep_for`, if that is given.
        """
        captions = [*candidates, *(text for texts in references for text in texts)]
        _check_lengths(captions)

        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            with _parse_cache(keep_for, folder, captions) as (options, parsed):
                if options:
                    new = [caption for caption in captions if caption not in parsed]
                    self._cache_repeated(new, folder, options)
                if with_tuples:
                    options = [*options, "-detailed"]
                return self._score(candidates, references, folder, options)

    def _cache_repeated(self, captions: Sequence[str], folder: Path, options: list[str]) -> None:
        """Cache the captions that repeat. The jar parses every copy of one that is not cached."""
        counts = Counter(captions)
        if len(captions) - len(counts) >= _COPIES_WORTH_A_START:
            repeated = [caption for caption, count in counts.items() if count > 1]
            self._score(repeated, [[caption] for caption in repeated], folder, options)

    def _score(
        self,
        candidates: Sequence[str],
        references: Sequence[Sequence[str]],
        folder: Path,
        options: list[str],
    ) -> list[dict[str, Any]]:
        """Run the jar once, with its files in `folder`, and return each candidate's result."""
        items = []
        for number, (candidate, texts) in enumerate(zip(candidates, references, strict=True)):
            items.append({"image_id": number, "test": candidate, "refs": list(texts)})
        request = folder / "in.json"
        request.write_text(json.dumps(items))
        answer = folder / "out.json"
        answer.unlink(missing_ok=True)

        captions = [*candidates, *(text for texts in references for text in texts)]
        self._start([str(request), "-out", str(answer), "-silent", *options], captions)
        try:
            results = {item["image_id"]: item for item in json.loads(answer.read_bytes())}
            return [results[number] for number in range(len(items))]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BenchError(f"SPICE did not score every image: {error!r}") from error

    def _start(self, arguments: list[str], captions: Sequence[str]) -> None:
        """Run the jar to its end, and raise if it failed or could not parse a caption."""
        lengths = [len(caption.split()) for caption in captions]
        timeout = _START_SECONDS + sum(1 + 4 * _parse_seconds(words) for words in lengths)
        # Each thread has a parser's chart of its own, and all of them share the 8 GB.
        threads = min(os.cpu_count() or 1, 4 if max(lengths) > _LONG_WORDS else 16)

        # The jar's manifest names its other libraries.
        path = os.pathsep.join([*map(str, self._jars), jar("spice/spice-1.0.jar")])
        command = [self._java, *JAVA_OPTIONS, "-Xmx8G", "-XX:+UseParallelGC", "-cp", path]
        command += ["edu.anu.spice.SpiceScorer", *arguments, "-threads", str(threads)]
        try:
            done = subprocess.run(
                command, capture_output=True, timeout=timeout, env=java_environment()
            )
        except subprocess.TimeoutExpired:
            raise BenchError(f"SPICE did not finish in {timeout:.0f} s.") from None

        said = done.stderr.decode(errors="replace").strip()
        if done.returncode:
            raise BenchError(f"SPICE failed. Java said: {said[-800:]}")
        # CoreNLP would go on with a flat tree for that caption, which gives a wrong score.
        if _OUT_OF_MEMORY in said:
            raise BenchError("SPICE's parser ran out of memory. It needs up to 8 GB.")


def _parse_seconds(words: int) -> float:
    """Return about how long one core takes to parse a caption of this length."""
    return (words / 40) ** 3


def _check_lengths(captions: Sequence[str]) -> None:
    """Refuse a caption that is too long to parse, and warn if others will take minutes."""
    longest = max(captions, key=lambda caption: len(caption.split()))
    if len(longest.split()) > MAX_WORDS:
        raise UserError(
            f"SPICE takes captions of up to {MAX_WORDS} words, and this one has "
            f'{len(longest.split()):,}: "{longest:.80}...". Shorten it, or score without SPICE.'
        )

    lengths = [len(caption.split()) for caption in captions]
    long_ones = [words for words in lengths if words > _LONG_WORDS]
    minutes = sum(map(_parse_seconds, long_ones)) / 60
    if minutes >= 1:
        warn(
            f"{len(long_ones):,} captions have more than {_LONG_WORDS} words. "
            f"SPICE will need about {minutes:,.0f} minutes of one core for them."
        )


@contextmanager
def _parse_cache(
    keep_for: Sequence[str], folder: Path, captions: Sequence[str]
) -> Iterator[tuple[list[str], set[str]]]:
    """Yield the arguments that give the jar what it has parsed before, and those captions.

    Afterwards `captions` are kept with them.

    The jar's cache is an LMDB database, which is unsafe on a network file system. So the jar works
    on a private copy in `folder`, and that replaces the kept file once the jar has succeeded.
    """
    if not keep_for:
        yield [], set()
        return
    # LMDB comes compiled for one kind of processor, and reserves 100 GB of address space.
    is_limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
    if platform.machine() != "x86_64" or is_limited:
        say("SPICE's cache needs an x86-64 processor and no `ulimit -v`, so it parses everything.")
        yield [], set()
        return

    kept = user_cache("spice", f"{digest(JARS, sorted(keep_for))}.mdb")
    working = folder / "data.mdb"
    listed = kept.with_suffix(".json")
    parsed: set[str] = set()
    if is_whole(kept):
        shutil.copyfile(kept, working)
        parsed.update(json.loads(listed.read_bytes()) if is_whole(listed) else [])
    elif len(keep_for) > 1000:
        distinct = len(set(keep_for))
        say(f"SPICE is parsing {distinct:,} captions, and will keep them for the next time.")

    yield ["-cache", str(folder)], parsed
    try:
        keep(kept, partial(shutil.copyfile, working))
        keep(listed, lambda file: file.write_text(json.dumps(sorted({*parsed, *captions}))))
    except UserError as error:  # the scores are there, and took too long to throw away
        warn(str(error))


def write_caption_graphs(references: References, settings: SpiceSettings, path: Path) -> int:
    """Write a line with the tuples of each distinct caption, and return how many there are.

    These are the scene graphs that SGAE's authors trained on.
    """
    jar = SpiceJar(settings)
    captions = sorted({caption for texts in references for caption in texts})

    with (
        atomic(path) as temporary,
        temporary.open("w", encoding="utf-8") as file,
        progress_bar("Parsing", len(captions), "caption") as bar,
    ):
        for start in range(0, len(captions), _CAPTIONS_AT_ONCE):
            lot = captions[start : start + _CAPTIONS_AT_ONCE]
            results = jar.run(lot, [[]] * len(lot), keep_for=lot, with_tuples=True)
            for caption, result in zip(lot, results, strict=True):
                tuples = [each["tuple"] for each in result["test_tuples"]]
                file.write(json.dumps({"caption": caption, "tuples": tuples}) + "\n")
            bar.update(len(lot))
    return len(captions)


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
CORENLP = Download(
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
