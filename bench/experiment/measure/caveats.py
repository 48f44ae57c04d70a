"""Finding a verdict's caveats: what sets a claim's rows apart besides its subject.

To add a kind, name it in `CaveatKind` (`evidence/facts.py`), find it here, and give it its sentence
in `reporting/caveats.py`. Then raise `ANALYSIS_REVISION`, so that stored tables get it too.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bench.config.overrides import short_name
from bench.config.schema import diff, replaced
from bench.config.settings import RunSettings, role_of
from bench.evidence.facts import Caveat, CaveatKind, Claim, Verdict
from bench.experiment.table import (
    AuthorsWeights,
    Epochs,
    Files,
    HubCaptioner,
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
        return self.is_frozen and bool(
            self.settings.vit and self.settings.vit.pretrain == "scratch"
        )

    @property
    def is_still_improving(self) -> bool:
        return self.training.last_gain is None or self.training.last_gain > 0


def with_caveats(
    verdict: Verdict, result: StudyResult, runs: Mapping[int, Sequence[RunRecord]]
) -> Verdict:
    """Return the verdict with its caveats, given each row's runs. Stand-ins leave it open."""
    rows = {place: result.rows[place] for place in result.rows_of(verdict.claim)}
    own = next(iter(rows))
    sides = {}
    for place, row in rows.items():
        if row.findings.training:
            first = runs[place][0]
            sides[place] = _Side(first.model, first.settings, row.findings.training)

    caveats = _differences(own, sides) if own in sides else []
    caveats += _of_single_rows(rows, sides)
    if _rests_on_stand_ins(verdict.claim, list(rows.values()), sides.values()):
        caveats.insert(0, Caveat(kind="stand_ins", rows=list(rows)))
        reason = verdict.reason or "stand-in"
        return replaced(verdict, caveats=caveats, verdict="inconclusive", reason=reason)
    if rows[own].stands_for:
        caveats.append(Caveat(kind="shared_stand_ins", rows=[own]))
    return replaced(verdict, caveats=caveats)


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
    return [short_name(name) for name in sorted(changed, key=lambda name: name == "stage")]


def _of_single_rows(rows: Mapping[int, ResultRow], sides: Mapping[int, _Side]) -> list[Caveat]:
    """Return what holds of single rows, whether or not it holds of the others too."""
    places: dict[CaveatKind, list[int]] = {
        "frozen": [place for place, side in sides.items() if side.is_frozen],
        "frozen_at_random": [place for place, side in sides.items() if side.is_frozen_at_random],
        "still_improving": [place for place, side in sides.items() if side.is_still_improving],
        "files": [place for place, row in rows.items() if isinstance(row.source, Files)],
        "authors": [place for place, row in rows.items() if isinstance(row.source, AuthorsWeights)],
        "captioner": [place for place, row in rows.items() if isinstance(row.source, HubCaptioner)],
        "fixed": [place for place, row in rows.items() if row.fixed],
    }
    return [Caveat(kind=kind, rows=own) for kind, own in places.items() if own]


def _rests_on_stand_ins(claim: Claim, rows: Sequence[ResultRow], sides: Iterable[_Side]) -> bool:
    """Tell whether the rows are not what the claim speaks of.

    A paper's claim is about all the paper's values. For any other, only the varied ones count.
    """
    stood_in = {name for row in rows for name in row.stands_for}
    if claim.paper:
        return bool(stood_in) or any(side.is_frozen_at_random for side in sides)
    return bool(stood_in.intersection(varied_settings(rows)))


def training_of(runs: Sequence[RunRecord], result: StudyResult, store: Store) -> Training:
    """Return how a row's runs were made."""
    settings = runs[0].settings
    phases = [phase for run in runs for phase in phases_of(store, run)]
    epochs = []
    for name in settings.phases_to_run():
        counts = [len(each.history) for each in phases if each.phase == name]
        epochs.append(Epochs(phase=name, fewest=min(counts), most=max(counts)))

    curves = [phase.val_ciders for phase in phases if len(phase.val_ciders) > 1]
    inputs = [_read_input(name, identity, settings) for name, identity in phases[0].sources.items()]
    return Training(
        features=list(dict.fromkeys(inputs)),
        images=settings.data.train_images or result.data.images["train"],
        epochs=epochs,
        lr=settings.phases[settings.stage].lr,
        beam=settings.decode.beam,
        last_gain=max((curve[-1] - max(curve[:-1]) for curve in curves), default=None),
    )


def _read_input(name: str, identity: Mapping[str, Any], settings: RunSettings) -> ReadInput:
    file = settings.imported.source(name)
    detector = settings.detector
    if name in ("patches", "pixels") and settings.vit:
        sources = (settings.vit.pretrain,)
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
