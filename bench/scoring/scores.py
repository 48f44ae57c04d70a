"""Scores as they are stored and shown."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import from_json

from bench.storage.files import Document
from bench.storage.formats import Format

METRICS = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr")
GAIN = "CIDEr minus shuffled"


class Scores(Document):
    FORMAT = Format("scores")

    scores: dict[str, float]
    """On the papers' scale, x100."""
    signature: str
    checks: dict[str, float]
    """Figures that expose a model that ignores the image, or games the reward."""
    images: list[str]
    statistics: dict[str, list[list[float]]]
    """For each metric, a row per image from which the score of any set of images follows."""
    shuffled: list[float] = []
    """For our own runs: each image's CIDEr with another image's caption."""
    warnings: list[str] = []
    """For others' captions: what in their text makes the scores doubtful."""

    @classmethod
    def load_totals(cls, path: Path) -> dict[str, float]:
        """`scores` alone, from the file's start: the statistics after it can be megabytes."""
        with path.open("rb") as file, suppress(ValueError):
            start = from_json(file.read(2048), allow_partial=True)
            is_current = isinstance(start, dict) and cls.FORMAT.header().items() <= start.items()
            if is_current and list(start)[2:4] == ["scores", "signature"]:
                return dict(start["scores"])
        return cls.load(path).scores

    def joined(self, other: "Scores") -> "Scores":
        """With the metrics of another result for the same images."""
        update = {
            "scores": self.scores | other.scores,
            "statistics": self.statistics | other.statistics,
            "signature": f"{self.signature}|{other.signature}",
        }
        return self.model_copy(update=update)


class Estimate(BaseModel):
    """A score, or the mean over seeds, with its 95% interval. One image gives no interval."""

    score: float
    low: float | None
    high: float | None
    deviation: float | None
    """Between seeds. With one seed there is none, and the interval covers only the images."""

    @property
    def has_interval(self) -> bool:
        """False where nothing varied, so that `low` and `high` only repeat the score."""
        return self.low != self.high

    @property
    def spread(self) -> str:
        deviation = "" if self.deviation is None else f"sd {self.deviation:.1f}"
        interval = f"[{self.low:.1f}, {self.high:.1f}]" if self.has_interval else ""
        return f"{deviation} {interval}".strip()

    def __str__(self) -> str:
        return f"{self.score:.1f} {self.spread}".strip()


class Difference(BaseModel):
    """One system minus another, with the 95% interval and the two-sided p-value."""

    difference: float
    low: float
    high: float
    p: float

    @property
    def has_interval(self) -> bool:
        """False where nothing varied. `low` and `high` then repeat the difference, and p is 1."""
        return self.low != self.high

    def shown_p(self, p: float) -> str:
        """Format this difference's p-value, plain or corrected."""
        if not self.has_interval:
            return "-"
        return "<0.001" if p < 0.001 else f"{p:.3f}"

    def __str__(self) -> str:
        interval = f" [{self.low:+.2f}, {self.high:+.2f}]" if self.has_interval else ""
        return f"{self.difference:+.2f}{interval}"


def missing_interval_note(figures: Iterable[Estimate | Difference | None]) -> str:
    """Say why some of these have no interval, or return "" if all have one."""
    if all(figure is None or figure.has_interval for figure in figures):
        return ""
    return (
        "Where no interval or p is given, the figure does not vary over these images, so its "
        "uncertainty cannot be estimated. It is not exact."
    )


def coverage_note(*seeds: int) -> str:
    """What the intervals of systems with so many seeds do and do not cover."""
    if min(seeds) > 1:
        return "95% intervals cover the choice of images and of seeds."
    if max(seeds) > 1:
        return (
            "95% intervals cover the choice of images, and of seeds only where there are several."
        )
    return "95% intervals cover the choice of images. With one seed, seed variance is not covered."
