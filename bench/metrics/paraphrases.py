"""The part of METEOR's paraphrase table that can match some references.

Java takes ten seconds and over a gigabyte to load all five million pairs. A pair can only match if
one of its phrases is in a reference, so leaving out the others changes no score.
"""

import gzip
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.data.java import jar
from bench.store.cache import cached_file, user_cache
from bench.store.keys import digest
from bench.store.revisions import edits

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
