"""Made-up references, and systems that say a known share of them."""

import json
import random

_WORDS = [f"{first}{second}" for first in "bcdfghklmn" for second in ("ab", "ib", "ob", "ub", "eb")]


def references(count=60):
    rng = random.Random(0)
    found = {}
    for image in range(100, 100 + count):
        words = [*rng.sample(_WORDS, 7), "dog" if image % 3 == 0 else "bus"]
        found[image] = [" ".join([*words, ending]) for ending in ("here", "there")]
    return found


def system(share, seed=0, count=60):
    """Captions that keep each word of a reference with this chance."""
    rng = random.Random(seed)
    said = {}
    for image, (text, _) in references(count).items():
        words = [word if rng.random() < share else rng.choice(_WORDS) for word in text.split()[:-1]]
        said[image] = " ".join([*words, "here" if share < 0.5 else "now"])
    return said


def saved(folder, **contents):
    """Write each as a JSON file, and return the files' names."""
    for name, content in contents.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return [f"{name}.json" for name in contents]
