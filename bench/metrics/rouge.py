"""ROUGE-L, as pycocoevalcap computes it."""

from collections.abc import Sequence

from pycocoevalcap.rouge.rouge import Rouge

from bench.metrics.registry import METRICS, Percentage, References


@METRICS.register_module("ROUGE-L")
class RougeL(Percentage):
    is_official = True
    position = 3

    def per_image(self, candidates: Sequence[str], references: References) -> list[float]:
        pairs = zip(candidates, references, strict=True)
        return [Rouge().calc_score([candidate], texts) for candidate, texts in pairs]
