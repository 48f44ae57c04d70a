"""METEOR 1.5, from pycocoevalcap's jar, in a process that we own.

Its own wrapper hangs when Java dies. One process serves a whole command, and loads only the
paraphrases that the command's references can match.
"""

import contextlib
import gzip
import queue
import re
import subprocess
import tempfile
import threading
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from bench.data.tokenizer import jar, java_command, java_environment
from bench.errors import BenchError
from bench.metrics.registry import Array, Measurement, Percentage, References
from bench.progress import progress_bar
from bench.store.cache import cached_file, user_cache
from bench.store.keys import digest
from bench.store.revisions import edits

_TIMEOUT_SECONDS = 300.0
"""For any one answer, the first of which waits for the paraphrase table to load."""

# The parameters of the English ranking task.
_ALPHA = 0.85
_BETA = 0.2
_GAMMA = 0.6
_DELTA = 0.75
_MATCH_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase

# The jar's counts. They come in pairs of (candidate, reference), but for the chunks.
_LENGTHS = slice(0, 2)
_FUNCTION_WORDS = slice(2, 4)
_MATCHES = slice(4, 20)  # for each kind of match: of content words, then of function words
_CHUNKS = 20
_MATCHED_WORDS = slice(21, 23)


class Meteor(Percentage):
    name = "METEOR"
    is_official = True
    position = 2

    def __init__(self, settings: None = None) -> None:
        self._process: MeteorProcess | None = None
        self._references: set[str] = set()
        """Those whose paraphrases the process has."""

    def start(self, references: References) -> None:
        texts = {text for of_image in references for text in of_image}
        if self._process is None or not texts <= self._references:
            self.close()
            self._references |= texts
            self._process = MeteorProcess(self._references)

    def close(self) -> None:
        process = self._process  # another thread may be closing it too
        self._process = None
        if process is not None:
            process.close()

    def score(self, candidates: Sequence[str], references: References) -> Measurement:
        self.start(references)
        return cast(MeteorProcess, self._process).score(candidates, references)

    @staticmethod
    def summable(statistics: Sequence[Sequence[float]]) -> Array:
        table = np.array(statistics, np.float64)
        # A caption that matches as a whole adds no chunk to the corpus.
        all_matched = (table[:, _MATCHED_WORDS] == table[:, _LENGTHS]).all(1)
        table[all_matched & (table[:, _CHUNKS] == 1), _CHUNKS] = 0
        return table

    @staticmethod
    def from_sums(sums: Array, images: int) -> Array:
        function_words = sums[:, _FUNCTION_WORDS]
        content_words = sums[:, _LENGTHS] - function_words
        lengths = _DELTA * content_words + (1 - _DELTA) * function_words
        # [resample, kind of match, content or function word, candidate or reference]
        by_kind = sums[:, _MATCHES].reshape(-1, 4, 2, 2)
        matches = np.einsum("rmks,m,k->rs", by_kind, _MATCH_WEIGHTS, [_DELTA, 1 - _DELTA])

        with np.errstate(divide="ignore", invalid="ignore"):  # no match at all scores 0
            precision, recall = (matches / lengths).T
            mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
            fragmentation = sums[:, _CHUNKS] / sums[:, _MATCHED_WORDS].mean(1)
            penalty = _GAMMA * fragmentation**_BETA
        return np.asarray(np.nan_to_num(mean * (1 - penalty)))[:, None]


class MeteorProcess:
    def __init__(self, references: Collection[str] | None = None) -> None:
        """Start Java for these references, or else for any."""
        options = ["-", "-", "-stdio", "-l", "en", "-norm"]
        if references is not None:
            options += ["-a", str(paraphrase_table(references))]
        command = java_command("-Xmx2G", "-jar", jar("meteor/meteor-1.5.jar"), *options)
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                env=java_environment(),
            )
        except OSError as error:
            self._errors.close()
            raise BenchError(f"Cannot start Java for METEOR: {error}") from error
        self._answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def score(self, candidates: Sequence[str], references: References) -> Measurement:
        """Score tokenized text. Tokenizing has broken up any `|||`, the protocol's separator."""
        pairs = zip(candidates, references, strict=True)
        requests = [" ||| ".join(["SCORE", *texts, candidate]) for candidate, texts in pairs]
        statistics = self._ask(requests, len(requests))
        joined = (" ".join(map(str, counts)) for counts in statistics)
        # The answer is each image's score, and then that of the corpus.
        *_, corpus = self._ask([" ||| ".join(["EVAL", *joined])], len(requests) + 1)
        return Measurement(corpus, statistics)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            cast(IO[bytes], self._process.stdin).close()
        self._errors.close()

    def _ask(self, requests: list[str], answers: int) -> list[list[float]]:
        # From a thread, because writing to a Java that hangs would block past any timeout.
        threading.Thread(target=self._write, args=(requests,), daemon=True).start()
        found = []
        with progress_bar("METEOR", answers, "image") as bar:
            for _ in range(answers):
                found.append(self._answer())
                bar.update()
        return found

    def _answer(self) -> list[float]:
        try:
            line = self._answers.get(timeout=_TIMEOUT_SECONDS)
        except queue.Empty:
            raise self._failure(f"gave no answer in {_TIMEOUT_SECONDS:.0f} s") from None
        if line is None:
            raise self._failure("stopped")
        try:
            return [float(number) for number in line.split(b" ")]
        except ValueError:
            raise self._failure(f"answered {line[:200]!r}") from None

    def _failure(self, what: str) -> BenchError:
        self._process.kill()
        self._process.wait()
        self._errors.seek(0)
        message = self._errors.read().decode(errors="replace").strip()[-800:]
        return BenchError(f"METEOR {what}. Java said: {message or 'nothing'}")

    def _write(self, requests: list[str]) -> None:
        pipe = cast(IO[bytes], self._process.stdin)
        with contextlib.suppress(OSError, ValueError):  # `_answer` reports a dead Java
            pipe.writelines(f"{request}\n".encode() for request in requests)
            pipe.flush()

    def _read(self) -> None:
        with cast(IO[bytes], self._process.stdout) as pipe:
            for line in pipe:
                self._answers.put(line.strip())
        self._answers.put(None)


_REVISION = 1
_LINES_OF_A_PAIR = 3  # its probability, and its two phrases
_LONGEST_PHRASE = 71  # in the table, in bytes
_PIECE = re.compile("[a-z0-9]+")
_LEAST_BLOCK_BYTES = 1 << 21
_MOST_BLOCK_BYTES = 1 << 26
_BLOCK_BYTES_PER_PHRASE = 32


def paraphrase_table(references: Collection[str]) -> Path:
    """Return a table for these tokenized references. It is made once, and kept in the cache."""
    distinct = sorted(set(references))

    def write(path: Path) -> None:
        with gzip.open(path, "wb", compresslevel=1) as file:
            for lines in _matching_lines(_squeezed_phrases(distinct)):
                file.write("".join(f"{line}\n" for line in lines).encode())

    key = digest(_REVISION, distinct, *edits(__name__))
    return cached_file(user_cache("meteor", f"{key}.gz"), write)


def _squeezed_phrases(references: Collection[str]) -> set[str]:
    """Return the letters and digits of every stretch of every reference.

    METEOR splits words at punctuation, and drops some of it. Without any spaces and punctuation,
    a phrase is the same before and after that.
    """
    phrases = {""}
    for reference in references:
        pieces = _PIECE.findall(reference.lower())
        for start in range(len(pieces)):
            phrase = ""
            for piece in pieces[start : start + _LONGEST_PHRASE]:
                phrase += piece
                if len(phrase) > _LONGEST_PHRASE:
                    break
                phrases.add(phrase)
    return phrases


def _matching_lines(phrases: set[str]) -> Iterator[list[str]]:
    """Yield the lines of the pairs that have one of these squeezed phrases, in their order."""
    import pyarrow as pa
    import pyarrow.compute as pc

    wanted = pa.array(phrases, pa.string())
    # Arrow reads many blocks ahead, so small ones save memory. But it hashes the phrases anew for
    # each block, so many phrases need large ones.
    block_bytes = _BLOCK_BYTES_PER_PHRASE * len(phrases)
    block_bytes = min(max(block_bytes, _LEAST_BLOCK_BYTES), _MOST_BLOCK_BYTES)
    for lines in _whole_pairs(block_bytes):
        is_phrase = np.arange(len(lines)) % _LINES_OF_A_PAIR != 0
        squeezed = pc.replace_substring(lines.filter(is_phrase), " ", "")

        # The regular expression is slow, and only a few phrases have punctuation.
        is_odd = pc.invert(pc.ascii_is_alnum(squeezed))
        cleaned = pc.replace_substring_regex(squeezed.filter(is_odd), "[^a-z0-9]+", "")
        squeezed = pc.replace_with_mask(squeezed, is_odd, cleaned)

        is_found = pc.is_in(squeezed, wanted).to_numpy(zero_copy_only=False)
        is_kept = is_found.reshape(-1, 2).any(1)
        yield lines.filter(is_kept.repeat(_LINES_OF_A_PAIR)).to_pylist()
    pa.default_memory_pool().release_unused()


def _whole_pairs(block_bytes: int) -> Iterator[Any]:
    """Yield the table's lines as Arrow arrays, none of which ends within a pair."""
    import pyarrow as pa
    from pyarrow import csv

    reader = csv.open_csv(
        jar("meteor/data/paraphrase-en.gz"),
        csv.ReadOptions(column_names=["line"], block_size=block_bytes, use_threads=False),
        csv.ParseOptions(delimiter="\x01", quote_char=False, ignore_empty_lines=False),
        csv.ConvertOptions(column_types={"line": pa.string()}),
    )
    left_over = pa.array([], pa.string())
    for block in reader:
        lines = pa.concat_arrays([left_over, block["line"]])
        whole = len(lines) - len(lines) % _LINES_OF_A_PAIR
        left_over = lines[whole:]
        yield lines[:whole]
