"""A score with its interval, and a difference with its test, as they are stored and shown."""

from collections.abc import Iterable

from bench.store.files import Frozen


class Estimate(Frozen):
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
        """The deviation and the interval, as they stand after the score."""
        deviation = "" if self.deviation is None else f"sd {self.deviation:.1f}"
        interval = f"[{self.low:.1f}, {self.high:.1f}]" if self.has_interval else ""
        return f"{deviation} {interval}".strip()

    def as_cells(self, name: str) -> dict[str, float | None]:
        """Return it as the columns of a CSV file or a DataFrame, whose names start with `name`."""
        cells = {
            name: self.score,
            f"{name} low": self.low if self.has_interval else None,
            f"{name} high": self.high if self.has_interval else None,
        }
        if self.deviation is not None:
            cells[f"{name} sd"] = self.deviation
        return cells

    def __str__(self) -> str:
        return f"{self.score:.1f} {self.spread}".strip()


class Difference(Frozen):
    """One system minus another, with the 95% interval and the two-sided p-value."""

    difference: float
    low: float
    high: float
    p: float

    @property
    def has_interval(self) -> bool:
        """False where nothing varied. `low` and `high` then repeat the difference, and p is 1."""
        return self.low != self.high

    def reversed(self) -> "Difference":
        """Return the second system minus the first."""
        return Difference(difference=-self.difference, low=-self.high, high=-self.low, p=self.p)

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
        "Where no interval or p is given, the number does not vary over these images, so its "
        "uncertainty cannot be estimated. It is not exact."
    )


def coverage_note(*seeds: int) -> str:
    """Say what the intervals of systems with so many seeds do and do not cover."""
    if min(seeds) > 1:
        return "95% intervals cover the choice of images and of seeds."
    if max(seeds) > 1:
        return (
            "95% intervals cover the choice of images, and of seeds only where there are several."
        )
    return "95% intervals cover the choice of images. With one seed, seed variance is not covered."
