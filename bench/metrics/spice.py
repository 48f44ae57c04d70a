"""SPICE: the F-score between the scene graphs of a caption and of its references."""

from collections.abc import Sequence

from bench.config.settings import SpiceSettings
from bench.errors import BenchError
from bench.metrics.registry import Percentage, References
from bench.metrics.spice_jar import SpiceJar
from bench.store.keys import digest
from bench.store.revisions import edits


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
