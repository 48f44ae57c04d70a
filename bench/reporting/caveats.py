"""The sentences for a verdict's caveats, which `experiment/measure/caveats.py` finds."""

from collections import defaultdict
from collections.abc import Sequence

from bench.config.overrides import shown
from bench.errors import first_few
from bench.evidence.facts import LATER_CONFIDENCE, Caveat, CaveatKind, Verdict, signed
from bench.experiment.table import (
    SIGNIFICANT,
    ResultRow,
    StudyResult,
    Trained,
    Training,
    varied_settings,
)
from bench.reporting.differences import ASPECTS
from bench.reporting.rows import shown_label, shown_setting
from bench.reporting.wording import data_name, departure_text, listed, toss_up

_INSTEAD: dict[CaveatKind, str] = {
    "other_features": "other features",
    "frozen": "a frozen encoder",
    "other_stage": "another last phase",
    "stand_ins": "stand-ins",
    "other_recipe": "another recipe",
}
"""What a claim was judged with, in place of what it speaks of."""

_HOLDS: dict[CaveatKind, str] = {
    "leaked": "There is no verdict, because the detector was trained on most of these very images",
    "web_encoder": "The encoder may have seen these photos in its pretraining",
    "added_seeds": (
        f"The interval is one of {LATER_CONFIDENCE:.0%}, because seeds were added after a look"
    ),
    "other_features": "The features are not the paper's",
    "frozen": "The encoder is frozen, and not trained end to end",
    "frozen_at_random": "The encoder stays random, which is not training it from scratch",
    "files": "Nothing is known of the features, data or budget behind outside predictions",
    "authors": (
        "The authors' weights were trained elsewhere, on their own features, data and budget"
    ),
    "captioner": "A pretrained captioner may have seen these images and their references",
    "fixed": "A fixed system is judged over images alone, which says nothing of its method",
}
"""These go on with the rows that they hold of."""


def caveat_texts(verdict: Verdict, result: StudyResult, beside_table: bool = False) -> list[str]:
    """Return all that a reader must know besides the verdict, with the weightiest first.

    `beside_table`, the values in which its rows differ are left to that table's notes.
    """
    texts = []
    if verdict.reason == "older rules":
        texts.append(
            "An earlier version judged this, and the store lacks the per-image scores to judge "
            "it again. Run the study again."
        )
    gaps = _gaps(verdict)
    if gaps and verdict.reason != "older rules":
        texts.append(f"This is no test of the claim. It is {finding(verdict, result)}.")
    if verdict.on_one_seed:
        text = "A side has one seed, which cannot decide a claim about a method."
        if verdict.overturning_sd is not None:
            text += (
                f" It is {outcome(verdict)}: seeds that vary with an sd of "
                f"{verdict.overturning_sd:.1f} {verdict.claim.metric} would overturn it."
            )
        texts.append(text)
    differing = [each for each in verdict.caveats if each.kind in ASPECTS and not each.quoted]
    if beside_table and differing:
        names = listed([ASPECTS[each.kind].name for each in differing])
        texts.append(f"Its rows differ in their {names} too.")
    for caveat in verdict.caveats:
        if beside_table and caveat in differing:
            continue
        if caveat.kind == "stand_ins":
            tested = caveat.quoted or _what_was_tested(verdict, result)
            texts.append(f'With stand-ins, what was tested is "{tested}".')
        elif caveat not in gaps or caveat.kind in ("other_features", "other_recipe"):
            texts.append(caveat.quoted or _caveat_text(caveat, verdict, result))
    if verdict.claim.note and verdict.verdict != "not run":
        texts.append(verdict.claim.note)
    return texts


def outcome(verdict: Verdict) -> str:
    """Say what the intervals show, in a few words."""
    if verdict.reason in ("leak", "online", "older rules"):
        return "without a verdict"
    if verdict.showed == "inconclusive":
        words = toss_up(verdict.bound)
    elif verdict.claim.within is None:
        words = "ahead" if verdict.showed == "supported" else "behind"
    else:
        words = "close" if verdict.showed == "supported" else "apart"
    return f"{words}, on one seed" if verdict.on_one_seed else words


def finding(verdict: Verdict, result: StudyResult) -> str:
    """Say what was found and, if that is not what the claim speaks of, on what."""
    basis = basis_of(verdict, result)
    return f"{outcome(verdict)}, {basis}" if basis else outcome(verdict)


def basis_of(verdict: Verdict, result: StudyResult) -> str:
    """Say what a claim was judged on, as in "on flickr8k with a frozen encoder"."""
    kinds = [gap.kind for gap in _gaps(verdict)]
    rows = [result.rows[place] for place in result.rows_of(verdict.claim)]
    words = dict(_INSTEAD)
    if {row.source.stage for row in rows if isinstance(row.source, Trained)} == {"xe"}:
        words["other_stage"] = "no SCST"

    instead = [words[kind] for kind in kinds if kind in words]
    if "fewer_images" in kinds:
        fewest = min(row.train_images or result.data.images["train"] for row in rows)
        instead.insert(0, f"{fewest:,} training images")
    parts = [f"on {data_name(result.data)}"] if "other_data" in kinds else []
    if instead:
        *first, last = instead
        parts.append(f"with {', '.join(first)} and {last}" if first else f"with {last}")
    return " ".join(parts)


def _gaps(verdict: Verdict) -> list[Caveat]:
    """Return the caveats that make the rows no test of the claim."""
    kinds = {*_INSTEAD, "other_data", "fewer_images"} if verdict.claim.paper else {"stand_ins"}
    return [caveat for caveat in verdict.caveats if caveat.kind in kinds]


def _caveat_text(caveat: Caveat, verdict: Verdict, result: StudyResult) -> str:
    places = result.rows_of(verdict.claim)
    labels = dict(zip(places, _labels([result.rows[place] for place in places]), strict=True))
    named = [labels[place] for place in caveat.rows]
    rows = [result.rows[place] for place in caveat.rows]
    trainings = [row.findings.training for row in rows if row.findings.training]

    if caveat.kind in _HOLDS:
        which = "all these rows" if caveat.rows == places else ", ".join(named)
        return f"{_HOLDS[caveat.kind]}: {which}."
    if caveat.kind in ASPECTS:
        name, value_of = ASPECTS[caveat.kind]
        by_value = defaultdict(list)
        for label, training in zip(named, trainings, strict=True):
            by_value[value_of(training)].append(label)
        parts = [f"{value} for {', '.join(own)}" for value, own in by_value.items()]
        return f"The {name} differ: {'; '.join(parts)}."
    if caveat.kind == "other_recipe":
        changed = first_few(caveat.settings) or "the model is a variant"
        return f"The recipe is not the paper's: {changed}."
    if caveat.kind == "own_phase":
        own = [each for each in rows[0].changes if each.name in caveat.settings]
        return (
            f"What {named[0]} adds is not its paper's recipe, so the margin says nothing of that "
            f"one: {', '.join(map(departure_text, own))}."
        )
    if caveat.kind == "settings":
        return f"{' and '.join(named)} differ in several settings: {', '.join(caveat.settings)}."
    if caveat.kind == "still_improving":
        parts = [
            f"{label} ({_gain_text(each)})" for label, each in zip(named, trainings, strict=True)
        ]
        return f"Validation CIDEr was still improving when training stopped: {', '.join(parts)}."
    if caveat.kind == "shared_stand_ins":
        values = [f"{name} {shown_setting(rows[0], name)}" for name in rows[0].stands_for]
        return f"All these rows use stand-ins: {', '.join(values)}."
    raise NotImplementedError(f"The caveat {caveat.kind!r} has no sentence in {__name__}.")


def _labels(rows: Sequence[ResultRow]) -> list[str]:
    """Name each row by its label, or else by the settings in which these rows differ."""
    names = varied_settings(rows)
    labels = []
    for row in rows:
        own = [f"{name}={shown(row.settings[name])}" for name in names if name in row.settings]
        label = shown_label(row) if row.labelled or not own else " ".join(own)
        labels.append(f'"{label}"' if "," in label else label)
    return labels


def _gain_text(training: Training) -> str:
    if training.last_gain is None:
        return "too few epochs to tell"
    return f"up to {signed(training.last_gain)} in a last epoch"


def _what_was_tested(verdict: Verdict, result: StudyResult) -> str:
    """Restate a claim with the values that were run, as in "resolution 224 beats 112"."""
    claim = verdict.claim
    rows = [result.rows[place] for place in result.rows_of(claim)]
    own, *rivals = rows
    varied = varied_settings(rows)
    first, *others = _labels(rows)
    if len(varied) > 1 and not any(row.labelled for row in rows):
        others = [_labels([own, rival])[1] for rival in rivals]  # each by what it changes
    elif varied and not any(row.labelled for row in rows):
        (name,) = varied
        first = f"{name} {shown(own.settings.get(name))}"
        others = [shown(rival.settings.get(name)) for rival in rivals]
    verb = "beats" if claim.within is None else f"is within ±{claim.within} of"

    parts = [f"{first} {verb} {', '.join(others)}"]
    if verdict.has_caveat("frozen"):
        parts.append("encoder frozen")
    for name in own.stands_for:
        if name not in varied:
            parts.append(f"at {name} {shown_setting(own, name)}")
    return ", ".join(parts)


def disagreement(verdict: Verdict, result: StudyResult) -> str:
    """Say why the table's mark for one of a claim's comparisons suggests another outcome."""
    if (
        verdict.claim.metric != result.metric
        or verdict.showed == "not run"
        or result.has_older_tests
    ):
        return ""
    own, *rivals = result.rows_of(verdict.claim)
    if verdict.showed != "supported":
        rivals = [verdict.rows[1]]  # the outcome rests on this one

    # The table marks only the comparisons of a row with its control row.
    p_values = []
    for rival in rivals:
        for place, other in ((own, rival), (rival, own)):
            if result.control_of(place) == other:
                measured = result.rows[place].measured[verdict.claim.references]
                p_values.append(measured.holm_p or 0.0)
    if not p_values:
        return ""

    if verdict.claim.within is not None and verdict.showed != "contradicted":
        if min(p_values) >= SIGNIFICANT:
            return ""
        return (
            "The table marks a difference here. Its mark asks whether there is any, and the claim "
            f"whether it is within ±{verdict.claim.within}."
        )
    if verdict.showed != "inconclusive" and max(p_values) >= SIGNIFICANT:
        return (
            f"The table does not mark this difference (Holm p = {max(p_values):.3f}). It corrects "
            "for all its rows, while a claim names its comparisons in advance."
        )
    if verdict.showed == "inconclusive" and max(p_values) < SIGNIFICANT:
        return (
            "The table marks this difference. To contradict a claim it must pass a stricter "
            f"correction, for the claim's {verdict.comparisons} comparisons."
        )
    return ""
