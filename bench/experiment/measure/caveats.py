"""Finding a verdict's caveats: what sets a claim's rows apart besides its subject.

To add a kind, name it in `CaveatKind` (`evidence/facts.py`), find it here, and give it its sentence
in `reporting/caveats.py`. Then raise `ANALYSIS_REVISION`, so that stored tables get it too.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bench.config.overrides import ALIASES, short_name
from bench.config.schema import diff, replaced
from bench.config.settings import VIT_SOURCES, RunSettings, role_of
from bench.departures import Changed, RemarkKind, Variant
from bench.evidence.facts import Caveat, CaveatKind, Verdict
from bench.experiment.table import (
    AuthorsWeights,
    Epochs,
    Files,
    HubCaptioner,
    PhaseCost,
    ReadInput,
    ResultRow,
    StudyResult,
    Training,
    varied_settings,
)
from bench.store.records import RunRecord, phases_of
from bench.store.store import Store

_ASPECTS: tuple[CaveatKind, ...] = ("features", "images", "epochs", "lr", "beam")
"""Each is also a field of `Training`."""

_GAPS: tuple[CaveatKind, ...] = (
    *("other_data", "fewer_images", "other_features", "frozen"),
    *("other_stage", "stand_ins", "other_recipe"),
)
_GAP_OF: dict[str, CaveatKind] = {
    "data.train_images": "fewer_images",
    "stage": "other_stage",
    "vit.frozen": "frozen",
    **dict.fromkeys(
        ("vit.pretrain", "vit.random", "reads", "detector", "cnns", "imported"), "other_features"
    ),
}
"""By a setting's name or its section. Any other is part of the recipe."""
_OTHER_FEATURES: tuple[RemarkKind, ...] = (
    *("own_detector", "coco_detector", "no_image_graphs", "parsed_graphs"),
)
_LEAST_GAIN = 0.05
"""Of validation CIDEr in a last epoch. Any less rounds to nothing."""
_IMAGENET_ONLY = re.compile(r"\.((augreg|orig|mim|fb|a\d|tv2?|ft|in1k|in2[12]k)_?)+$")
"""The tags of timm's weights that were trained on nothing else."""


class _Side(NamedTuple):
    """A row that was trained here."""

    model: str
    settings: RunSettings
    training: Training

    @property
    def is_frozen(self) -> bool:
        reads_vit = any(each.origin == "vit" for each in self.training.features)
        return reads_vit and bool(self.settings.vit and self.settings.vit.frozen)

    @property
    def is_frozen_at_random(self) -> bool:
        return self.is_frozen and bool(self.settings.vit and self.settings.vit.is_random)

    @property
    def has_web_encoder(self) -> bool:
        """Whether a network that it reads may have been pretrained on more than ImageNet."""
        for each in self.training.features:
            if each.origin in ("vit", "cnns"):
                unknown = [name for name in each.sources if name not in VIT_SOURCES]
                if not all(map(_IMAGENET_ONLY.search, unknown)):
                    return True
        return False

    @property
    def is_still_improving(self) -> bool:
        return self.training.last_gain is None or self.training.last_gain >= _LEAST_GAIN


def with_caveats(
    verdict: Verdict, result: StudyResult, runs: Mapping[int, Sequence[RunRecord]]
) -> Verdict:
    """Return the verdict with its caveats, given each row's runs. Some leave it open."""
    rows = {place: result.rows[place] for place in result.rows_of(verdict.claim)}
    own = next(iter(rows))
    sides = {}
    for place, row in rows.items():
        if row.findings.training:
            first = runs[place][0]
            sides[place] = _Side(first.model, first.settings, row.findings.training)

    of_paper = bool(verdict.claim.paper)
    gaps = _gaps_to_the_paper(rows, sides, result) if of_paper else _varied_stand_ins(rows)
    caveats = _differences(own, sides) if own in sides else []
    if not of_paper:
        caveats += _own_phases(rows, sides)
    listed = {gap.kind for gap in gaps}
    caveats += [each for each in _of_single_rows(rows, sides, result) if each.kind not in listed]
    if rows[own].stands_for and not gaps:
        caveats.append(Caveat(kind="shared_stand_ins", rows=[own]))

    verdict = replaced(verdict, caveats=gaps + caveats, on_stand_ins=bool(gaps))
    if verdict.has_caveat("leaked"):
        return replaced(verdict, verdict="inconclusive", showed="inconclusive", reason="leak")
    if gaps:
        return replaced(verdict, verdict="inconclusive", reason=verdict.reason or "stand-in")
    return verdict


def _gaps_to_the_paper(
    rows: Mapping[int, ResultRow], sides: Mapping[int, _Side], result: StudyResult
) -> list[Caveat]:
    """Return every way in which these rows are not the paper's experiment."""
    places: dict[CaveatKind, list[int]] = {kind: [] for kind in _GAPS}
    names: dict[CaveatKind, list[str]] = defaultdict(list)
    for place, row in rows.items():
        kinds: set[CaveatKind] = set()
        stood_in = {short_name(ALIASES.get(name, name)) for name in row.stands_for}
        for change in _unlike_the_paper(row, list(rows.values()), result):
            kind = _GAP_OF.get(change.name) or _GAP_OF.get(
                change.name.split(".")[0], "other_recipe"
            )
            if change.name in stood_in or change.origin == "stand-in":
                kind = "stand_ins"
            kinds.add(kind)
            names[kind].append(change.name)

        holds: dict[CaveatKind, bool] = {
            "other_data": not result.has_karpathy_splits,
            "fewer_images": result.has_karpathy_splits and not result.has_karpathy_training,
            "other_features": row.has_remark(*_OTHER_FEATURES),
            "frozen": place in sides and sides[place].is_frozen,
            "other_recipe": any(isinstance(each, Variant) for each in row.departures),
            "stand_ins": bool(row.stands_for),
        }
        for kind in kinds | {kind for kind in holds if holds[kind]}:
            places[kind].append(place)
    return [
        Caveat(kind=kind, rows=own, settings=list(dict.fromkeys(names[kind])))
        for kind, own in places.items()
        if own
    ]


def _unlike_the_paper(
    row: ResultRow, compared: Sequence[ResultRow], result: StudyResult
) -> list[Changed]:
    """Return a row's settings that are not the paper's, whichever layer has set them.

    Where the paper has no such table, what the study varies between the rows is the claim itself.
    """
    values = [{each.name: each.value for each in other.changes} for other in compared]
    changes = []
    for change in row.changes:
        is_varied = any(own.get(change.name) != change.value for own in values)
        is_subject = is_varied and change.origin == "study" and not result.published
        if not is_subject and change.name != "imported.unreadable":
            changes.append(change)
    return changes


def _varied_stand_ins(rows: Mapping[int, ResultRow]) -> list[Caveat]:
    """Return the caveat of a claim of our own, if stand-ins replace the values that it compares."""
    stood_in = {name for row in rows.values() for name in row.stands_for}
    if stood_in.isdisjoint(varied_settings(list(rows.values()))):
        return []
    return [Caveat(kind="stand_ins", rows=list(rows))]


def _own_phases(rows: Mapping[int, ResultRow], sides: Mapping[int, _Side]) -> list[Caveat]:
    """Return a caveat for each row that adds a phase to another's, if that is not its recipe's."""
    caveats = []
    for place, side in sides.items():
        phases = side.settings.phases_to_run().keys()
        added: set[str] = set()
        for other in sides.values():
            if other.model == side.model:
                added |= phases - other.settings.phases_to_run().keys()
        names = [each.name for each in rows[place].changes if each.name.split(".")[0] in added]
        if names:
            caveats.append(Caveat(kind="own_phase", rows=[place], settings=names))
    return caveats


def _differences(own: int, sides: Mapping[int, _Side]) -> list[Caveat]:
    """Return a caveat for each aspect in which some rivals differ, beyond the claim's subject.

    Between two models the subject is the architecture. Between two rows of one model it is the
    setting that they differ in, if there is only one. Data and budget are named even then.
    """
    ours = sides[own]
    differing: dict[CaveatKind, list[int]] = {aspect: [] for aspect in _ASPECTS}
    in_settings = []
    for place, rival in sides.items():
        changed = (
            _changed_settings(ours.settings, rival.settings) if rival.model == ours.model else None
        )
        has_one_subject = changed is not None and len(changed) <= 1
        for aspect, places in differing.items():
            is_subject = has_one_subject and aspect not in ("images", "epochs")
            if getattr(rival.training, aspect) != getattr(ours.training, aspect) and not is_subject:
                places.append(place)
        if changed and not has_one_subject:
            in_settings.append(Caveat(kind="settings", rows=[own, place], settings=changed))
    found = [Caveat(kind=kind, rows=[own, *places]) for kind, places in differing.items() if places]
    return found + in_settings


def _changed_settings(first: RunSettings, second: RunSettings) -> list[str]:
    changed = [name for name in diff(first.used(), second.used()) if role_of(name).sets_runs_apart]
    if "vit.frozen" in changed:  # only one of them has a rate for its ViT
        changed = [name for name in changed if not name.endswith(".encoder_lr")]
    return [short_name(name) for name in sorted(changed, key=lambda name: name == "stage")]


def _of_single_rows(
    rows: Mapping[int, ResultRow], sides: Mapping[int, _Side], result: StudyResult
) -> list[Caveat]:
    """Return what holds of single rows, whether or not it holds of the others too."""
    of_photos = {} if result.data.is_demo else sides
    places: dict[CaveatKind, list[int]] = {
        "leaked": [place for place, row in rows.items() if result.is_leaked(row)],
        "web_encoder": [place for place, side in of_photos.items() if side.has_web_encoder],
        "added_seeds": [place for place, row in rows.items() if row.has_added_seeds],
        "frozen": [place for place, side in sides.items() if side.is_frozen],
        "frozen_at_random": [place for place, side in sides.items() if side.is_frozen_at_random],
        "still_improving": [place for place, side in sides.items() if side.is_still_improving],
        "files": [place for place, row in rows.items() if isinstance(row.source, Files)],
        "authors": [place for place, row in rows.items() if isinstance(row.source, AuthorsWeights)],
        "captioner": [place for place, row in rows.items() if isinstance(row.source, HubCaptioner)],
        "fixed": [place for place, row in rows.items() if row.fixed],
    }
    return [Caveat(kind=kind, rows=own) for kind, own in places.items() if own]


def training_of(
    runs: Sequence[RunRecord], seeds: int, result: StudyResult, store: Store
) -> Training:
    """Return how a row's runs were made."""
    settings = runs[0].settings
    phases = [phase for run in runs for phase in phases_of(store, run)]
    epochs = []
    costs = []
    for name, key in runs[0].checkpoints.items():
        own = [each for each in phases if each.phase == name]
        seconds = sum(each.seconds for each in own) / seeds
        costs.append(PhaseCost(phase=name, checkpoint=key, seconds=seconds))
        counts = [len(each.history) for each in own]
        epochs.append(Epochs(phase=name, fewest=min(counts), most=max(counts)))

    curves = [phase.val_ciders for phase in phases if len(phase.val_ciders) > 1]
    inputs = []
    for name, identity in phases[0].sources.items():
        if name not in ("tokenizer", "language_model"):  # they say nothing of the image
            inputs.append(_read_input(name, identity, settings))
    return Training(
        features=list(dict.fromkeys(inputs)),
        images=settings.data.train_images or result.data.images["train"],
        epochs=epochs,
        lr=settings.phases[settings.stage].lr,
        beam=settings.decode.beam,
        last_gain=max((curve[-1] - max(curve[:-1]) for curve in curves), default=None),
        costs=costs,
    )


def _read_input(name: str, identity: Mapping[str, Any], settings: RunSettings) -> ReadInput:
    file = settings.imported.source(name)
    detector = settings.detector
    if name in ("patches", "pixels") and settings.vit:
        sources = ("scratch" if settings.vit.random else settings.vit.pretrain,)
        return ReadInput(
            name=name, origin="vit", sources=sources, resolution=identity["resolution"]
        )
    if file:
        return ReadInput(name=name, origin="file", sources=(Path(file).name,))
    if name.startswith("cnn") and settings.cnns:
        networks = tuple(network for network, _ in settings.cnns.networks)
        return ReadInput(name="grids", origin="cnns", sources=networks)
    if name in ("grid", "regions", "boxes") and detector:
        sources = (detector.backbone or Path(detector.weights).name,)
        return ReadInput(
            name=name, origin="detector", sources=sources, resolution=detector.resolution
        )
    return ReadInput(name=name, origin="other")
