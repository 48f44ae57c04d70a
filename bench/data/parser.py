"""A light scene-graph parser for tokenized English captions, where no SPICE graphs are supplied.

It knows function words and common verbs, and nothing else. They cut a caption into noun phrases.
A phrase's last word is an object and its other words are attributes. What stands between two
phrases relates them, and a verb that leads to no phrase is an attribute of the last object.
"""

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
