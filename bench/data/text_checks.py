"""Warnings about text that the official metrics score without complaint, and to no purpose."""

import re
import unicodedata
from collections.abc import Callable, Sequence

_MARKER = re.compile(
    r"</?(?:s|start|end|sos|bos|eos|pad)>|<\|\w+\|>|\[(?:cls|sep|pad|start|end|sos|bos|eos)\]"
    r"|\b(?:startseq|endseq)\b",
    re.IGNORECASE,
)
# Thai, Lao, Burmese, Khmer, kana and Chinese characters: scripts that put no space between words.
_UNSPACED_SCRIPT = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"
_UNSPACED_RUN = re.compile(f"{_UNSPACED_SCRIPT}{{4}}")
_SPACED = re.compile(rf"{_UNSPACED_SCRIPT} +{_UNSPACED_SCRIPT}")
# What GBK, Cyrillic or UTF-8 bytes look like when they are read as Windows-1252.
_GARBLED = re.compile("[\xa1-\xff]{4}|[\xc2\xc3][\xa0-\xbf]|\xe2\u20ac")


def text_warnings(what: str, texts: Sequence[str]) -> list[str]:
    """Return a warning for each kind of trouble in raw texts. `what` they are is a plural."""
    foreign = [text for text in texts if not text.isascii()]
    checks: list[tuple[Sequence[str], Callable[[str], object], str]] = [
        (
            texts,
            _MARKER.search,
            "hold a start, end or padding marker, which counts as a word. Remove the markers",
        ),
        (
            foreign,
            lambda text: _UNSPACED_RUN.search(text) and not _SPACED.search(text),
            "have no spaces between their words, and the tokenizer cannot split them. "
            "Segment them into words first",
        ),
        (
            foreign,
            _GARBLED.search,
            "look like text that was read in the wrong encoding, such as GBK taken for "
            "Windows-1252. Save the file as UTF-8",
        ),
    ]
    warnings = []
    for candidates, test, trouble in checks:
        found = [text for text in candidates if test(text)]
        if found:
            warnings.append(_warning(found, len(texts), what, trouble))
    return warnings


def dropped_letter_warnings(what: str, texts: Sequence[str], tokens: Sequence[str]) -> list[str]:
    """Return a warning if tokenizing lost letters, as it does in many scripts other than Latin."""
    found = []
    lost: set[str] = set()
    for text, tokenized in zip(texts, tokens, strict=True):
        if text.isascii():
            continue
        missing = set(filter(_is_letter, set(text.lower()) - set(tokenized)))
        if missing:
            found.append(text)
            lost |= missing
    if not found:
        return []
    trouble = f"have letters that the tokenizer drops, such as {' '.join(sorted(lost)[:5])}"
    return [_warning(found, len(texts), what, trouble)]


def _is_letter(character: str) -> bool:
    """Vowel signs count, but not the marks that only choose how an emoji looks."""
    is_selector = "\ufe00" <= character <= "\ufe0f"
    return unicodedata.category(character).startswith(("L", "Mn", "Mc")) and not is_selector


def _warning(found: Sequence[str], total: int, what: str, trouble: str) -> str:
    return f"{len(found):,} of {total:,} {what} {trouble}. One is {found[0][:60]!r}."


def pairing_warnings(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> list[str]:
    """Warn if most tokenized predictions equal a reference, or share no word with any."""
    copies = 0
    strangers = 0
    for candidate, texts in zip(candidates, references, strict=True):
        copies += candidate in texts
        strangers += set(candidate.split()).isdisjoint(" ".join(texts).split())

    total = len(candidates)
    if 2 * copies > total:
        return [
            f"{copies:,} of {total:,} predictions equal one of their references. "
            "Check that the ground truth is not being scored as the prediction."
        ]
    if 2 * strangers > total:
        return [
            f"{strangers:,} of {total:,} predictions share no word with their references. "
            "Check the columns, the language and the encoding of both files."
        ]
    return []
