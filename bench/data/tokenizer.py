"""pycocoevalcap's PTB tokenization, with its jar fed through a pipe.

Its own wrapper ignores Java's exit status, writes into site-packages, and gives captions to the
wrong image after one that holds a line separator.
"""

import subprocess
from collections.abc import Sequence

from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS, STANFORD_CORENLP_3_4_1_JAR

from bench.errors import BenchError
from bench.java import jar, java_command, java_environment

TIMEOUT_SECONDS = 120
_DROPPED = frozenset(PUNCTUATIONS)


def tokenize(captions: Sequence[str]) -> list[str]:
    """Lower-case tokens joined by spaces, without punctuation: one string for each caption."""
    if not captions:
        return []
    text = "".join(" ".join(caption.split()) + "\n" for caption in captions)
    command = java_command(
        *("-cp", jar(f"tokenizer/{STANFORD_CORENLP_3_4_1_JAR}")),
        *("edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"),
    )
    timeout = TIMEOUT_SECONDS + len(text) / 100_000
    try:
        result = subprocess.run(
            command,
            input=text.encode(errors="replace"),
            capture_output=True,
            timeout=timeout,
            env=java_environment(),
        )
    except subprocess.TimeoutExpired:
        raise BenchError(f"The PTB tokenizer did not finish in {timeout:.0f} s.") from None
    except OSError as error:
        raise BenchError(f"Cannot start Java for the PTB tokenizer: {error}") from error
    lines = result.stdout.decode(errors="replace").removesuffix("\n").split("\n")
    if result.returncode or len(lines) != len(captions):
        message = result.stderr.decode(errors="replace").strip()[-800:]
        raise BenchError(
            f"The PTB tokenizer gave {len(lines)} lines for {len(captions)} captions and exit "
            f"status {result.returncode}. Java said: {message}"
        )
    # Split at plain spaces only: "1 1/2" is one token, held together by U+00A0.
    return [" ".join(w for w in line.rstrip().split(" ") if w not in _DROPPED) for line in lines]


def tokenize_groups(groups: Sequence[Sequence[str]]) -> list[list[str]]:
    tokens = iter(tokenize([caption for group in groups for caption in group]))
    return [[next(tokens) for _ in group] for group in groups]
