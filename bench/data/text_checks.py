"""Finding text that the official metrics score without complaint, and to no purpose."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bench.doubts import Doubt, DoubtKind, doubt_of

Texts = Mapping[str, Sequence[str]]
"""Captions by their image's id."""

RARE = 0.01
"""A trouble in at most this share of the captions is minor. Any dataset has a few odd ones."""
_MOST_TOKENS_A_WORD = 1.5

_MARKER = re.compile(
    r"</?(?:s|start|end|stop|[sbe]os|eo[tc]|pad|cls|sep|think|thinking|thought|reasoning|answer)>"
    r"|</?(?:image|img|caption|output|response)>"
    r"|</?[a-z]+(?:_[a-z0-9]+)+>"  # as in <end_of_turn>
    r"|<[|\uff5c][^<>\s]+[|\uff5c]>"  # as in <|im_end|>
    r"|\[/?(?:cls|sep|pad|start|end|[sbe]os|inst|think)\]"
    r"|\b(?:startseq|endseq)\b"
    r"|(?<=\x1b)\[[\d;]*m"  # a terminal's colours
    r"|^\s*(?:assistant|user)\s*[:\n]|(?-i:\b(?:ASSISTANT|USER):)"
    r"|\u2581(?=\w)|(?<=\w)@@(?= )|(?<= )##(?=\w)",  # the marks of word pieces
    re.IGNORECASE,
)
# Thai, Lao, Burmese, Khmer, kana and Chinese characters: scripts that put no space between words.
_UNSPACED_SCRIPT = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"
_UNSPACED_RUN = re.compile(f"{_UNSPACED_SCRIPT}{{4}}")
_SPACED = re.compile(rf"{_UNSPACED_SCRIPT} +{_UNSPACED_SCRIPT}")
_SEPARATOR = re.compile(r"\|+|;+|\n|\t|#{2,}|(?<= )/+(?= )|<br ?/?>")


def reference_doubts(subject: str, texts: Texts, tokens: Texts) -> list[Doubt]:
    """Return what is doubtful about a dataset's captions, given as written and as tokenized."""
    found = [*_markers(subject, texts), *_script_doubts(subject, texts, tokens)]
    wordless = [image for image, group in tokens.items() for text in group if not text]
    return [*map(_minor_if_rare, found), *_joined(subject, texts), *doubt_of("wordless", wordless)]


def prediction_doubts(
    subject: str,
    captions: Mapping[str, str],
    tokens: Sequence[str],
    references: Sequence[list[str]],
) -> list[Doubt]:
    """Return what is doubtful about captions that were made elsewhere.

    `tokens` has them tokenized, and `references` has their tokenized references, in their order.
    """
    texts = {image: [caption] for image, caption in captions.items()}
    tokenized = {image: [text] for image, text in zip(captions, tokens, strict=True)}
    doubts = _markers(subject, texts)
    doubts += map(_minor_if_rare, _script_doubts(subject, texts, tokenized))

    empty = []
    copies = []
    strangers = []
    for image, text, own in zip(captions, tokens, references, strict=True):
        if not text:
            empty.append(image)
        elif text in own:
            copies.append(image)
        elif set(text.split()).isdisjoint(" ".join(own).split()):
            strangers.append(image)
    doubts += doubt_of("empty", empty, subject, len(captions))
    if_most: dict[DoubtKind, list[str]] = {"copies": copies, "strangers": strangers}
    for kind, found in if_most.items():
        if 2 * len(found) > len(captions) - len(empty):
            doubts += doubt_of(kind, found, subject, len(captions))
    return doubts


def _minor_if_rare(doubt: Doubt) -> Doubt:
    return replace(doubt, is_rare=doubt.count <= RARE * doubt.total)


def _count(texts: Texts) -> int:
    return sum(map(len, texts.values()))


def _markers(subject: str, texts: Texts) -> list[Doubt]:
    count = 0
    markers: Counter[str] = Counter()
    for group in texts.values():
        for found in filter(None, map(_MARKER.findall, group)):
            count += 1
            markers.update(marker.strip()[:40] for marker in found)
    return _with_examples("markers", subject, count, _count(texts), markers)


def _script_doubts(subject: str, texts: Texts, tokens: Texts) -> list[Doubt]:
    """Find words that the tokenizer cannot tell apart, breaks up, or drops letters of."""
    unspaced = []
    broken = []
    damaged = 0
    lost: Counter[str] = Counter()
    for image, group in texts.items():
        for text, tokenized in zip(group, tokens[image], strict=True):
            if text.isascii():
                continue
            if _UNSPACED_RUN.search(text) and not _SPACED.search(text):
                unspaced.append(image)
            if len(tokenized.split()) > _MOST_TOKENS_A_WORD * len(text.split()):
                broken.append(image)
            written = set(unicodedata.normalize("NFC", text).lower())
            missing = sorted(filter(_is_letter, written - set(tokenized)))
            damaged += bool(missing)
            lost.update(missing)
    are_broken = 2 * len(broken) > _count(texts) and not unspaced
    return [
        *doubt_of("unspaced", unspaced, subject, _count(texts)),
        *doubt_of("broken_words", broken if are_broken else [], subject, _count(texts)),
        *_with_examples("dropped_letters", subject, damaged, _count(texts), lost),
    ]


def _is_letter(character: str) -> bool:
    """Vowel signs count, but not the marks that only choose how an emoji looks."""
    is_selector = "\ufe00" <= character <= "\ufe0f"
    return unicodedata.category(character).startswith(("L", "Mn", "Mc")) and not is_selector


def _joined(subject: str, texts: Texts) -> list[Doubt]:
    """Find that many images have a single caption, which is several with a separator between."""
    images: Counter[str] = Counter()
    for (text,) in (group for group in texts.values() if len(group) == 1):
        for separator in dict.fromkeys(_SEPARATOR.findall(text)):
            images[separator] += sum(len(part.split()) > 1 for part in text.split(separator)) > 1
    for separator, count in images.most_common(1):
        # Prose has semicolons and line breaks of its own, and hardly ever a bar.
        least = RARE if "|" in separator else 0.5
        if count > least * len(texts):
            return [Doubt("joined", subject, count, _count(texts), (repr(separator),))]
    return []


def _with_examples(
    kind: DoubtKind, subject: str, count: int, total: int, seen: Counter[str]
) -> list[Doubt]:
    examples = [example for example, _ in seen.most_common(3)]
    return [Doubt(kind, subject, count, total, tuple(examples))] if count else []
