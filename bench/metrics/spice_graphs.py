"""The scene graphs that SPICE's parser finds in captions, which SGAE's authors trained on."""

import json
from pathlib import Path

from bench.config.settings import SpiceSettings
from bench.metrics.registry import References
from bench.metrics.spice_jar import SpiceJar
from bench.progress import progress_bar
from bench.store.files import atomic

_CAPTIONS_AT_ONCE = 20_000
"""Each lot is cached once it is parsed, so an interruption loses at most one."""


def write_caption_graphs(references: References, settings: SpiceSettings, path: Path) -> int:
    """Write a line with the tuples of each distinct caption, and return how many there are."""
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
