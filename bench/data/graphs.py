"""Scene graphs: reading those that users supply, and parsing captions where there are none.

docs/baselines.md describes the files. The parser knows function words and common verbs, and nothing
else. They cut a caption into noun phrases. A phrase's last word is an object and its other words
are attributes. What stands between two phrases relates them, and a verb that leads to no phrase is
an attribute of the last object.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.config.text import read_text
from bench.data.tokenizer import tokenize
from bench.errors import UserError
from bench.readers.listing import spelled
from bench.readers.structured import parse_structured

Fact = tuple[str, ...]
"""As in SPICE: (object,), (object, attribute) or (subject, relation, object)."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SINGULAR = _words("a an one another each this")
_DETERMINERS = _SINGULAR - {"one"} | _words("the some these those his her its their my your our")
_PREPOSITIONS = _words(
    "about above across after against along alongside among around as at atop before behind below "
    "beneath beside between by down during for from in inside into near next of off on onto out "
    "outside over past through to toward towards under underneath up upon with within without"
)
_FILLERS = _words("is are was were be been being there that which who it they he she 's very")
_CONJUNCTIONS = _words("and or but while whilst")
_VERBS = _words(
    "has have sit sits stand stands hold holds wear wears ride rides play plays run runs walk "
    "walks jump jumps look looks eat eats carry carries catches climb climbs swim swims pose "
    "poses lie lies lay lays dressed covered filled parked topped surrounded seated"
)
_NOUNS_IN_ING = _words(
    "building ceiling clothing painting railing string spring swing thing something evening "
    "morning frosting icing awning wedding"
)
FUNCTION_WORDS = _DETERMINERS | _PREPOSITIONS | _FILLERS | _CONJUNCTIONS


def parse(caption: str) -> list[Fact]:
    words = caption.split()
    facts: list[Fact] = []
    phrase: list[str] = []
    link: list[str] = []
    last, singular = None, False
    for word, following in zip([*words, "and"], [*words[1:], "and", "and"], strict=False):
        linking = word in _PREPOSITIONS or _is_verb(word, following, phrase, singular)
        if not linking and word not in FUNCTION_WORDS:
            singular |= word in _SINGULAR
            phrase.append(word)
            continue
        if phrase:
            *attributes, thing = phrase
            facts += [(thing,), *((thing, attribute) for attribute in attributes)]
            if last and link:
                facts.append((last, " ".join(link), thing))
            last, phrase, link = thing, [], []
        singular = word in _SINGULAR
        if linking:
            link.append(word)
        elif word in _CONJUNCTIONS:  # the caption's end counts as one
            facts += [(last, verb) for verb in link if last and verb not in _PREPOSITIONS]
            link = []
    return list(dict.fromkeys(facts))


def _is_verb(word: str, following: str, phrase: list[str], singular: bool) -> bool:
    if word in FUNCTION_WORDS or (singular and not phrase):  # "a swing", "a smiling girl"
        return False
    if word in _VERBS:
        return True
    if word.endswith("ing") and len(word) > 4:
        return word not in _NOUNS_IN_ING
    # After "a dog", a word in -s cannot be the phrase's noun.
    third_person = word.endswith("s") and not word.endswith(("ss", "us", "is"))
    return singular and third_person and following in FUNCTION_WORDS


MAX_GRAPH_ROWS = 10_000

Relation = list[int]
"""The subject's region, the predicate, the object's region."""


def read_relations(path: Path, predicates: int) -> dict[str, list[Relation]]:
    """Return each image's relations, under the name that the file gives it."""
    found: dict[str, list[Relation]] = {}
    for name, rows in _entries(path, "image_id", ("relations",)):
        image = spelled(name)
        if image in found:
            raise UserError(f"{path} lists image {image} twice.")
        for row in rows:
            whole = isinstance(row, list) and all(type(n) is int and n >= 0 for n in row)
            if not whole or len(row) != 3:
                raise UserError(
                    f"{path}, image {image}: a relation is three whole numbers from 0 "
                    f"(subject, predicate, object), not {row!r:.80}."
                )
            if row[1] >= predicates:
                raise UserError(
                    f"{path}, image {image}: the predicate {row[1]} is not below "
                    f"graphs.predicates, {predicates}."
                )
        found[image] = rows
    return found


def read_caption_graphs(path: Path) -> dict[str, list[Fact]]:
    """By tokenized caption. Datasets repeat captions, so the graphs of one caption are merged."""
    entries = list(_entries(path, "caption", ("tuples", "test_tuples")))
    if odd := [caption for caption, _ in entries if not isinstance(caption, str)]:
        raise UserError(f"{path} has a caption that is not text: {odd[0]!r:.80}")
    found: dict[str, list[Fact]] = {}
    for tokens, (caption, rows) in zip(tokenize([c for c, _ in entries]), entries, strict=True):
        facts = [_fact(row, f"{path}, caption {caption!r:.60}") for row in rows]
        found[tokens] = list(dict.fromkeys([*found.get(tokens, []), *facts]))
    return found


def _fact(row: Any, where: str) -> Fact:
    parts = row.get("tuple") if isinstance(row, dict) else row  # SPICE wraps each in an object
    parts = parts if isinstance(parts, list) else []
    if not 1 <= len(parts) <= 3 or not all(isinstance(p, str) and p.strip() for p in parts):
        raise UserError(f"{where}: a tuple is a list of one to three words, not {row!r:.80}.")
    return tuple(" ".join(part.lower().split()) for part in parts)


def _entries(path: Path, name: str, graph: tuple[str, ...]) -> Iterator[tuple[Any, list[Any]]]:
    """From a list of objects, JSON Lines, or a map from each name to its graph."""
    content = parse_structured(read_text(path), str(path))
    if content is None:
        raise UserError(f"{path} must be JSON or JSON Lines.")
    if isinstance(content, dict) and name not in content:
        content = [{name: key, graph[0]: rows} for key, rows in content.items()]
    for number, item in enumerate(content if isinstance(content, list) else [content], 1):
        keys = {key.lower(): v for key, v in item.items()} if isinstance(item, dict) else {}
        rows = next((keys[key] for key in graph if key in keys), None)
        if name not in keys or not isinstance(rows, list):
            raise UserError(
                f"{path}, item {number} needs `{name}` and a list of `{graph[0]}`: {item!r:.120}"
            )
        if len(rows) > MAX_GRAPH_ROWS:
            raise UserError(f"{path}, item {number} is past the limit of {MAX_GRAPH_ROWS:,} rows.")
        yield keys[name], rows
