"""What a table's rows do not share, apart from what their names say."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from bench.errors import first_few
from bench.evidence.facts import CaveatKind
from bench.experiment.table import ReadInput, ResultRow, StudyResult, Training
from bench.reporting.rows import distinct_label
from bench.reporting.wording import budget_text, epochs_text, listed

_MOST_NAMED = 20


class Aspect(NamedTuple):
    name: str
    value_of: Callable[[Training], str]


ASPECTS: dict[CaveatKind, Aspect] = {
    "features": Aspect("features", lambda each: _features_text(each.features)),
    "images": Aspect("training images", lambda each: f"{each.images:,}"),
    "epochs": Aspect("numbers of epochs", lambda each: epochs_text(each.epochs)),
    "lr": Aspect("learning rates", lambda each: f"{each.lr:g}"),
    "beam": Aspect("beams", lambda each: str(each.beam)),
}


def difference_notes(result: StudyResult) -> list[str]:
    """Return the budget that the rows share, and a sentence that names what they do not."""
    rows = [row for row in result.rows if row.seeds]
    budgets = list(dict.fromkeys(row.budget for row in rows if row.budget))
    notes = []
    if len(budgets) == 1:
        notes.append(budget_text(budgets[0]))
    elif len({budget.images for budget in budgets}) == 1:
        notes.append(f"Trained on {budgets[0].images:,} images.")
    if len({row.seeds for row in rows}) == 1 and rows[0].seeds > 1:
        notes.append(f"Each row is the mean of {rows[0].seeds} seeds.")
    differing = list(_differences(result))
    if differing:
        notes.append(f"The rows do not share their {listed(differing)}.")
    return notes


def difference_details(result: StudyResult) -> list[str]:
    """Return a sentence for each thing that the rows do not share, with the values."""
    return [f"{name.capitalize()}: {text}." for name, text in _differences(result).items()]


def _differences(result: StudyResult) -> dict[str, str]:
    rows = [row for row in result.rows if row.seeds]
    budgets = {place: row.budget for place, row in enumerate(rows) if row.budget}
    trained = {at: row.findings.training for at, row in enumerate(rows) if row.findings.training}
    values: dict[str, dict[int, str]] = {}
    # Where one model's rows are named by their settings, those are all that sets them apart.
    if len({row.model for row in rows}) > 1 or any(row.labelled for row in rows):
        for kind in ("features", "lr", "beam"):
            name, value_of = ASPECTS[kind]
            values[name] = {place: value_of(each) for place, each in trained.items()}
    values["training images"] = {place: f"{each.images:,}" for place, each in budgets.items()}
    values["epochs"] = {place: epochs_text(each.epochs) for place, each in budgets.items()}
    values["numbers of seeds"] = {place: str(row.seeds) for place, row in enumerate(rows)}

    found = {}
    for name, own in values.items():
        if len(set(own.values())) > 1:
            found[name] = _by_value(own, rows, result)
    # A single row can mix them too, if its features are of another than its training.
    precisions = {at: row.findings.precisions for at, row in enumerate(rows)}
    if len({each for own in precisions.values() for each in own}) > 1:
        texts = {place: " and ".join(own) for place, own in precisions.items() if own}
        found["precisions"] = _by_value(texts, rows, result)
    return found


def _by_value(values: Mapping[int, str], rows: Sequence[ResultRow], result: StudyResult) -> str:
    """Say which rows have each value. Those of the commonest are "the others"."""
    groups = defaultdict(list)
    for place, value in values.items():
        label = distinct_label(rows[place], result)
        groups[value].append(f"“{label}”" if "," in label else label)
    *rare, common = sorted(groups, key=lambda value: len(groups[value]))
    parts = [f"{value} for {first_few(groups[value], _MOST_NAMED)}" for value in rare]
    is_rest = bool(rare) and len(groups[common]) > 2 and len(values) == len(rows)
    parts.append(
        f"{common} for {'the others' if is_rest else first_few(groups[common], _MOST_NAMED)}"
    )
    return "; ".join(parts)


def _features_text(inputs: Sequence[ReadInput]) -> str:
    """Say what a run reads of an image, and which network or file that comes from."""
    by_origin = defaultdict(list)
    for each in inputs:
        origin = " and ".join(each.sources)
        if each.origin == "vit":
            origin = f"a ViT ({origin}, {each.resolution} px)"
        elif each.origin == "detector":
            origin = f"{origin} ({each.resolution} px)"
        by_origin[origin].append(each.name.replace("_", " "))

    parts = []
    for origin, names in sorted(by_origin.items(), reverse=True):
        words = " and ".join(names)
        parts.append(f"{words} of {origin}" if origin else words)
    return " with ".join(parts)
