"""What the statistics find, as it is stored and shown: intervals, tests and verdicts."""

import re
from math import ceil, inf, sqrt
from typing import Annotated, Literal

from pydantic import Field
from scipy.special import ndtri

from bench.config.schema import Positive, Section
from bench.store.files import Frozen

CONFIDENCE = 0.95
LATER_CONFIDENCE = 0.99
"""For rows that got more seeds after a look at their scores. Each look is a chance to err."""


def signed(value: float, digits: int = 1) -> str:
    """Return a number with its sign. One that rounds to zero has none."""
    return f"{value:+.{digits}f}" if round(value, digits) else f"{0:.{digits}f}"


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
        interval = f"[{self.low:z.1f}, {self.high:z.1f}]" if self.has_interval else ""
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
        return f"{self.score:z.1f} {self.spread}".strip()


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

    @property
    def bound(self) -> float:
        """The size of difference that the interval rules out on both sides, rounded up."""
        return ceil(10 * max(-self.low, self.high)) / 10

    def reversed(self) -> "Difference":
        """Return the second system minus the first."""
        return Difference(
            difference=0 - self.difference, low=0 - self.high, high=0 - self.low, p=self.p
        )

    def shown_p(self, p: float) -> str:
        """Format this difference's p-value, plain or corrected."""
        if not self.has_interval:
            return "-"
        return "<0.001" if p < 0.001 else f"{p:.3f}"

    def interval(self, digits: int = 1, confidence: float = CONFIDENCE) -> str:
        """Format the interval. One that is not of the usual level says of which it is."""
        if not self.has_interval:
            return ""
        level = "" if confidence == CONFIDENCE else f"{confidence:.0%}: "
        return f"[{level}{signed(self.low, digits)}, {signed(self.high, digits)}]"

    def shown(self, digits: int = 1, confidence: float = CONFIDENCE) -> str:
        return f"{signed(self.difference, digits)} {self.interval(digits, confidence)}".strip()

    def __str__(self) -> str:
        return self.shown(2)


class Pair(Frozen):
    """One of a table's tests, in its metric."""

    references: str
    rows: tuple[int, int]
    """Their places. The first has the better score."""
    difference: Difference
    holm_p: float


class SeedSpread(Frozen):
    """How the seeds of one side vary. Two sides that are paired by seed have one together."""

    count: int
    variance: float
    """The sample variance of the seeds' scores."""
    interaction: float
    """The part of it that more images would remove."""


class Pool(Frozen):
    """How seeds vary in a table, on average over its rows."""

    variance: float
    interaction: float
    freedom: int


class Spread(Frozen):
    """All that makes a score, or a difference of two, uncertain."""

    images: int
    image_variance: float
    """The part that no number of seeds removes, apart from the interaction of any lone seed."""
    seeds: list[SeedSpread] = []
    pool: Pool | None = None
    """There is one whenever a row of the table has several seeds."""
    lone_seeds: int = 0
    """The sides that have a single seed though they are methods, so that theirs is unknown."""
    paired: bool = False


Judgement = Literal["supported", "contradicted", "inconclusive", "not run"]


class Claim(Section):
    """A statement about one metric in one study. Rows are named by their `id` or their label."""

    text: str
    id: str = ""
    """A short name for the study's finding."""
    paper: str = ""
    published: str = ""
    """The margin, in the paper's own numbers."""
    metric: str = "CIDEr"
    row: str
    against: list[str] = []
    """The default is every other row."""
    within: Positive | None = None
    """With this, the claim is that the rows differ by less. Without, that `row` beats them all."""
    references: str = ""
    """In an online-style study, the column that it is about, such as "c40"."""
    note: str = ""

    @property
    def is_online(self) -> bool:
        """Whether it is a paper's claim about the COCO test server, which no local score tests."""
        return bool(self.paper and self.references)

    def shortfall(self, interval: Difference) -> float:
        """Return how far an interval reaches outside the claim. Below 0, it meets the claim."""
        if not interval.has_interval:
            return inf
        if self.within is None:
            return -interval.low
        return max(interval.high, -interval.low) - self.within

    def miss(self, interval: Difference) -> float:
        """Return how far the difference itself lies outside the claim, whatever its interval."""
        if self.within is None:
            return -interval.difference
        return abs(interval.difference) - self.within

    def refutation(self, interval: Difference) -> float:
        """Return how far all of an interval lies outside the claim. Above 0, it refutes it."""
        if not interval.has_interval:
            return -inf
        if self.within is None:
            return -interval.high
        return max(interval.low, -interval.high) - self.within


Outcome = Literal["supported", "contradicted", "ahead", "behind", "toss-up"]


class Finding(Section):
    """What a study has found, as a sentence that is shown only while its claims come out so."""

    text: Annotated[str, Field(min_length=1, max_length=1000)]
    """`{CLAIM}`, `{CLAIM.verdict}`, `{CLAIM.rival}` and `{ROW}` are filled in from the results."""
    holds_if: dict[str, Outcome] = {}
    """By a claim's id. Ahead includes supported, and behind contradicted."""
    main: bool = False
    """Whether it comes before the others on the overview."""

    @property
    def blanks(self) -> list[tuple[str, str]]:
        """The name and the part of each."""
        return BLANK.findall(self.text)


BLANK = re.compile(r"\{([^{}]+?)(?:\.(verdict|rival))?\}")

CaveatKind = Literal[
    # The rows are not what the claim speaks of, which makes it inconclusive.
    "other_data",
    "fewer_images",
    "other_features",
    "other_stage",
    "frozen",
    "other_recipe",
    "stand_ins",
    # The features were trained on the images that are scored, so there is no verdict.
    "leaked",
    # The claim's row differs from some rivals in more than the claim's subject.
    "features",
    "images",
    "epochs",
    "lr",
    "beam",
    "settings",
    # Something holds of single rows.
    "added_seeds",
    "own_phase",
    "web_encoder",
    "frozen_at_random",
    "still_improving",
    "files",
    "authors",
    "captioner",
    "fixed",
    "shared_stand_ins",
    # An earlier version stored its sentence, which names none of these.
    "earlier",
]
"""`experiment/measure/caveats.py` finds each kind, and `reporting/caveats.py` words it."""


class Caveat(Frozen):
    """Something that a reader must know besides a verdict."""

    kind: CaveatKind
    rows: list[int] = []
    """The places of the rows that it is about."""
    settings: list[str] = []
    quoted: str = ""
    """The sentence that an earlier version stored, until the table is analysed again."""


class Verdict(Frozen):
    claim: Claim
    verdict: Judgement = "not run"
    """On the claim as it is stated. With a `reason`, it is neither supported nor contradicted."""
    reason: Literal["", "one seed", "stand-in", "leak", "online", "older rules"] = ""
    showed: Judgement = "not run"
    """What the intervals show, whether or not that can decide the claim."""
    difference: Difference | None = None
    """Of the comparison that is least in the claim's favour."""
    rows: tuple[int, int] = (0, 0)
    """The places of that comparison's two rows."""
    comparisons: int = 0
    leads: list[Difference] = []
    """By how much the row is better, in each comparison."""
    spreads: list[Spread] = []
    """One for each comparison."""
    confidence: float = CONFIDENCE
    bound: float | None = None
    """For a toss-up: no comparison that is still open differs by more."""
    seeds: int = 0
    """The fewest on any side of the comparisons that the outcome rests on."""
    on_one_seed: bool = False
    overturning_sd: float | None = None
    """The standard deviation between seeds that would undo what one seed showed."""
    caveats: list[Caveat] = []
    on_stand_ins: bool = False
    """Whether the rows are not what the claim speaks of, whatever else is its `reason`."""

    def margin(self, digits: int = 1) -> str:
        """Format the difference, with the interval that it was judged by."""
        assert self.difference is not None
        return self.difference.shown(digits, self.confidence)

    def has_caveat(self, kind: CaveatKind) -> bool:
        return any(caveat.kind == kind for caveat in self.caveats)

    def came_out(self, outcome: Outcome) -> bool:
        """Tell whether it is this. One seed, or a leak, is ahead of nothing."""
        if outcome in ("supported", "contradicted"):
            return self.verdict == outcome
        showed = {"ahead": "supported", "behind": "contradicted", "toss-up": "inconclusive"}
        is_judged = self.reason in ("", "stand-in") and not self.on_one_seed
        return is_judged and self.showed == showed[outcome]

    @property
    def is_open(self) -> bool:
        """Whether more seeds could change what the intervals show."""
        is_unsettled = self.showed == "inconclusive" or self.on_one_seed
        return is_unsettled and bool(self.leads) and self.reason not in ("leak", "older rules")


def lead(interval: Difference, higher_is_better: bool) -> Difference:
    """Return by how much the first system is better than the second."""
    return interval if higher_is_better else interval.reversed()


def overturning_sd(
    interval: Difference, clearance: float, lone_seeds: int, confidence: float = CONFIDENCE
) -> float:
    """Return the standard deviation between seeds that would widen an interval by `clearance`.

    Each of the `lone_seeds` sides is taken to vary by that much.
    """
    half_width = (interval.high - interval.low) / 2
    added = (half_width + clearance) ** 2 - half_width**2
    return sqrt(added / lone_seeds) / float(ndtri((1 + confidence) / 2))


def widened_confidence(confidence: float, comparisons: int) -> float:
    """Return the confidence at which one of so many comparisons can contradict a claim."""
    return 1 - (1 - confidence) / comparisons
