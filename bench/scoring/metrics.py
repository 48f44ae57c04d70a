"""Every reported score: BLEU, METEOR, ROUGE-L and CIDEr, as pycocoevalcap computes them."""

import random
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pycocoevalcap.bleu.bleu_scorer import BleuScorer
from pycocoevalcap.cider.cider_scorer import CiderScorer
from pycocoevalcap.rouge.rouge import Rouge

from bench.config.settings import SpiceSettings
from bench.data.text_checks import dropped_letter_warnings, pairing_warnings, text_warnings
from bench.data.tokenizer import tokenize
from bench.progress import say
from bench.scoring.meteor import Meteor
from bench.scoring.scores import METRICS, Scores
from bench.scoring.spice import Spice

References = Sequence[Sequence[str]]
"""The tokenized references of each image."""

OUTSIDE = "outside"
"""The `decoding` of captions that came from someone's file."""
MANY_IMAGES = 2000
"""From this many on, scoring takes long enough to report its steps."""
SHUFFLED = "CIDEr, images shuffled"
BAD_ENDINGS = "bad endings (%)"
_DANGLING = frozenset(["a", "an", "the", "and", "of", "with", "in", "on", "at", "to", "for", "is"])


def cider_per_image(candidates: Sequence[str], references: References) -> list[float]:
    """CIDEr-D of tokenized captions, with document frequencies from these references."""
    scorer = CiderScorer()
    for pair in zip(candidates, references, strict=True):
        scorer += pair
    return [float(score) for score in scorer.compute_score()[1]]


def cider(candidates: Sequence[str], references: References) -> float:
    """On the papers' scale. It needs no Java, so validation uses it."""
    return 100 * sum(cider_per_image(candidates, references)) / len(candidates)


def shuffled_cider(candidates: Sequence[str], references: References) -> list[float]:
    """Each image's CIDEr with another image's caption. A caption depends on its image alone, so
    this scores the model as if the images had been shuffled."""
    order = random.Random(0).sample(range(len(candidates)), len(candidates))
    donors = dict(zip(order, order[1:] + order[:1], strict=True))
    return cider_per_image([candidates[donors[image]] for image in sorted(donors)], references)


def sanity_checks(candidates: Sequence[str], shuffled: Sequence[float]) -> dict[str, float]:
    dangling = sum(caption.rpartition(" ")[2] in _DANGLING for caption in candidates)
    return {
        SHUFFLED: 100 * sum(shuffled) / len(shuffled),
        BAD_ENDINGS: 100 * dangling / len(candidates),
    }


class Scorer:
    """Scores any number of caption sets with one METEOR process, started on first use."""

    def __init__(self, spice: SpiceSettings | None = None) -> None:
        self.spice = Spice(spice) if spice else None
        self._meteor: Meteor | None = None

    def close(self) -> None:
        if self._meteor is not None:
            self._meteor.close()
            self._meteor = None

    def score(
        self,
        images: Sequence[str],
        captions: Sequence[str],
        references: References,
        decoding: str | None = None,
    ) -> Scores:
        """Score raw captions. `decoding` describes how our own were made, and asks for checks."""
        self._meteor = self._meteor or Meteor()  # it loads while Python does the other metrics

        def announce(step: str) -> None:
            if len(images) >= MANY_IMAGES:
                say(f"Scoring {len(images):,} captions: {step}.")

        announce("tokenizing")
        candidates = tokenize(captions)
        announce("BLEU and ROUGE-L")
        pairs = list(zip(candidates, references, strict=True))
        bleu = BleuScorer(n=4)
        for pair in pairs:
            bleu += pair
        bleus, _ = bleu.compute_score(option="closest")
        rouges = [Rouge().calc_score([candidate], texts) for candidate, texts in pairs]
        announce("CIDEr")
        ciders = cider_per_image(candidates, references)
        shuffled = shuffled_cider(candidates, references) if decoding else []
        announce("METEOR")
        meteor = self._meteor.score(candidates, references)
        is_outside = decoding in (None, OUTSIDE)
        values = [*bleus, meteor.corpus, sum(rouges) / len(pairs), sum(ciders) / len(pairs)]
        return Scores(
            scores={name: 100 * value for name, value in zip(METRICS, values, strict=True)},
            signature=_signature(references, decoding),
            checks=sanity_checks(candidates, shuffled) if decoding else {},
            shuffled=shuffled,
            warnings=_warnings(captions, candidates, references) if is_outside else [],
            images=list(images),
            statistics={
                "BLEU": [_bleu_counts(counts) for counts in bleu.ctest],
                "METEOR": meteor.statistics,
                "ROUGE-L": [[score] for score in rouges],
                "CIDEr": [[score] for score in ciders],
            },
        )


def _warnings(
    captions: Sequence[str], candidates: Sequence[str], references: References
) -> list[str]:
    return [
        *text_warnings("predictions", captions),
        *dropped_letter_warnings("predictions", captions, candidates),
        *pairing_warnings(candidates, references),
    ]


def _bleu_counts(cooked: dict[str, Any]) -> list[float]:
    """Length, closest reference length, four n-gram counts, and four clipped match counts."""
    length = cooked["testlen"]
    closest = min(cooked["reflen"], key=lambda other: (abs(other - length), other))
    return [length, closest, *cooked["guess"], *cooked["correct"]]


def _signature(references: References, decoding: str | None) -> str:
    fewest, most = min(map(len, references)), max(map(len, references))
    parts = [
        f"pycocoevalcap:{version('pycocoevalcap')}",
        "tok:ptb-3.4.1",
        f"refs:{fewest}" if fewest == most else f"refs:{fewest}-{most}",
        f"images:{len(references)}",
    ]
    return "|".join([*parts, decoding] if decoding else parts)
