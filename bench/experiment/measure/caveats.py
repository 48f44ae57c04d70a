"""What sets a claim's rows apart besides its subject, from their runs' own records."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.config.overrides import flatten, short_name, shown
from bench.config.settings import PassSettings, RunSettings, VitSettings
from bench.evidence.verdicts import Claim, Verdict
from bench.experiment.results import ResultRow, StudyResult
from bench.store.records import Checkpoint, RunRecord, document_path
from bench.store.store import Store

_IMAGES = "The training images differ"
_BUDGET = "The numbers of epochs differ"
FEATURES_DIFFER = "The features differ"
STILL_IMPROVING = "Validation CIDEr was still improving when training stopped"
_NO_PART_OF_A_METHOD = {"seed", "stage", "decode.batch_images", *PassSettings.model_fields}


@dataclass(frozen=True)
class _Trained:
    """How a row's runs were made."""

    label: str
    model: str
    settings: RunSettings
    vit: VitSettings | None
    """The ViT that they read, if any."""
    aspects: dict[str, str]
    """In words, under the sentence that says that two rows differ in it."""
    last_gain: str
    """What the last epoch still added, or "" if validation had stopped improving."""

    @property
    def is_frozen(self) -> bool:
        return bool(self.vit and self.vit.frozen)

    @property
    def is_frozen_at_random(self) -> bool:
        return bool(self.vit and self.vit.frozen and self.vit.pretrain == "scratch")


def with_caveats(verdict: Verdict, result: StudyResult, store: Store) -> Verdict:
    """Return the verdict with what else differs. Stand-ins make it inconclusive."""
    rows = [result.rows[place] for place in result.rows_of(verdict.claim)]
    labels = _labels(rows)
    trained = {}
    for place, row in enumerate(rows):
        if row.runs and not row.imported:
            trained[place] = _trained(row, labels[place], result, store)
    everyone = list(trained.values())

    differences = []
    if 0 in trained:
        differences += _differences(everyone[0], everyone[1:])
    differences += _remarks(rows, labels, everyone)
    if not _rests_on_stand_ins(verdict.claim, rows, everyone):
        differences += _shared_stand_ins(rows)
        return verdict.model_copy(update={"differences": differences})

    update = {
        "differences": differences,
        "tested": _what_was_tested(verdict.claim, rows, everyone),
        "verdict": "inconclusive",
        "reason": verdict.reason or "stand-in",
    }
    return verdict.model_copy(update=update)


def _labels(rows: Sequence[ResultRow]) -> list[str]:
    """Name each row by its label, or else by the settings in which these rows differ."""
    names = _varied(rows)
    labels = []
    for row in rows:
        own = [f"{name}={shown(row.settings[name])}" for name in names if name in row.settings]
        label = row.shown_label if row.labelled or not own else " ".join(own)
        labels.append(f'"{label}"' if "," in label else label)
    return labels


def _varied(rows: Sequence[ResultRow]) -> list[str]:
    """Return the shown settings whose values are not the same in all these rows."""
    names = dict.fromkeys(name for row in rows for name in row.settings)
    return [name for name in names if len({shown(row.settings.get(name)) for row in rows}) > 1]


def _trained(row: ResultRow, label: str, result: StudyResult, store: Store) -> _Trained:
    runs = [RunRecord.load(document_path(store, "runs", run)) for run in row.runs]
    phases = []
    for run in runs:
        for key in run.checkpoints.values():
            phases.append(Checkpoint.load(document_path(store, "checkpoints", key)))

    settings = runs[0].settings
    images = settings.data.train_images or result.data.images["train"]
    aspects = {
        FEATURES_DIFFER: _features(settings, phases[0].sources),
        _IMAGES: f"{images:,}",
        _BUDGET: _epochs(settings, phases),
        "The learning rates differ": f"{settings.phases[settings.stage].lr:g}",
        "The beams differ": str(settings.decode.beam),
    }
    vit = settings.vit if phases[0].sources.keys() & {"patches", "pixels"} else None
    return _Trained(label, runs[0].model, settings, vit, aspects, _last_gain(phases))


def _epochs(settings: RunSettings, phases: Sequence[Checkpoint]) -> str:
    """Say how many epochs each phase really took, as in "9 of XE, then 3 to 4 of SCST"."""
    parts = []
    for name, phase in settings.phases_to_run().items():
        counts = [len(each.history) for each in phases if each.phase == name]
        span = " to ".join(map(str, sorted({min(counts), max(counts)})))
        parts.append(f"{span} of {name.upper() if name == phase.objective else name}")
    return ", then ".join(parts)


def _features(settings: RunSettings, inputs: Mapping[str, Mapping[str, Any]]) -> str:
    """Say what a run reads of an image, and which network or file that comes from."""
    by_origin = defaultdict(list)
    for name in inputs:
        file = settings.imported.source(name)
        if name in ("patches", "pixels") and settings.vit:
            origin = f"a ViT ({settings.vit.pretrain}, {inputs[name]['resolution']} px)"
        elif file:
            origin = Path(file).name
        elif name.startswith("cnn") and settings.cnns:
            by_origin[" and ".join(network for network, _ in settings.cnns.networks)] = ["grids"]
            continue
        elif name in ("grid", "regions", "boxes") and settings.detector:
            network = settings.detector.backbone or Path(settings.detector.weights).name
            origin = f"{network} ({settings.detector.resolution} px)"
        else:
            origin = ""
        by_origin[origin].append(name.replace("_", " "))

    parts = []
    for origin, names in sorted(by_origin.items(), reverse=True):
        listed = " and ".join(names)
        parts.append(f"{listed} of {origin}" if origin else listed)
    return " with ".join(parts)


def _last_gain(phases: Sequence[Checkpoint]) -> str:
    """Say how much a phase's last epoch added, if that epoch was its best in any of the runs."""
    gains = []
    for phase in phases:
        if len(phase.val_ciders) > 1:
            *earlier, last = phase.val_ciders
            gains.append(last - max(earlier))
    if not gains:
        return "too few epochs to tell"
    return f"up to {max(gains):+.1f} in a last epoch" if max(gains) > 0 else ""


def _differences(own: _Trained, rivals: Sequence[_Trained]) -> list[str]:
    """Return a sentence for each aspect in which some rivals differ, beyond the claim's subject.

    Between two models the subject is the architecture. Between two rows of one model it is the
    setting that they differ in, if there is only one. Data and budget are named even then.
    """
    by_aspect: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    sentences = []
    for rival in rivals:
        changed = _changed_settings(own, rival) if rival.model == own.model else None
        has_one_subject = changed is not None and len(changed) <= 1
        for aspect, value in rival.aspects.items():
            is_subject = has_one_subject and aspect not in (_IMAGES, _BUDGET)
            if value != own.aspects[aspect] and not is_subject:
                by_aspect[aspect][value].append(rival.label)
        if changed and not has_one_subject:
            listed = ", ".join(changed)
            sentences.append(f"{own.label} and {rival.label} differ in several settings: {listed}.")

    found = []
    for aspect in own.aspects:
        if aspect in by_aspect:
            groups = {own.aspects[aspect]: [own.label], **by_aspect[aspect]}
            parts = [f"{value} for {', '.join(labels)}" for value, labels in groups.items()]
            found.append(f"{aspect}: {'; '.join(parts)}.")
    return found + sentences


def _changed_settings(first: _Trained, second: _Trained) -> list[str]:
    ours = _method_settings(first.settings)
    theirs = _method_settings(second.settings)
    changed = [short_name(name) for name in ours if ours[name] != theirs.get(name, ours[name])]
    return changed + ["stage"] * (first.settings.stage != second.settings.stage)


def _method_settings(settings: RunSettings) -> dict[str, Any]:
    """Return the settings that took part in a run, by their dotted names."""
    values = settings.model_dump(mode="json")
    values["phases"] = {name: values["phases"][name] for name in settings.phases_to_run()}
    return {name: v for name, v in flatten(values).items() if name not in _NO_PART_OF_A_METHOD}


def _remarks(
    rows: Sequence[ResultRow], labels: list[str], trained: Sequence[_Trained]
) -> list[str]:
    """Return what holds of single rows, whether or not it holds of the others too."""
    labelled = list(zip(rows, labels, strict=True))
    groups = {
        "The encoder is frozen, and not trained end to end": [
            each.label for each in trained if each.is_frozen
        ],
        "The encoder stays random, which is not training it from scratch": [
            each.label for each in trained if each.is_frozen_at_random
        ],
        STILL_IMPROVING: [f"{each.label} ({each.last_gain})" for each in trained if each.last_gain],
        "Nothing is known of the features, data or budget behind outside predictions": [
            label for row, label in labelled if row.files
        ],
        "The authors' weights were trained elsewhere, on their own features, data and budget": [
            label for row, label in labelled if row.imported
        ],
        "A pretrained captioner may have seen these images and their references": [
            label for row, label in labelled if row.captioner
        ],
        "A fixed system is judged over images alone, which says nothing of its method": [
            label for row, label in labelled if row.fixed
        ],
    }
    remarks = []
    for remark, named in groups.items():
        if named:
            remarks.append(
                f"{remark}: {'all these rows' if named == labels else ', '.join(named)}."
            )
    return remarks


def _rests_on_stand_ins(
    claim: Claim, rows: Sequence[ResultRow], trained: Sequence[_Trained]
) -> bool:
    """Tell whether the rows are not what the claim speaks of.

    A paper's claim is about all the paper's values. For any other, only the varied ones count.
    """
    replaced = {name for row in rows for name in row.stands_for}
    if claim.paper:
        return bool(replaced) or any(each.is_frozen_at_random for each in trained)
    return bool(replaced.intersection(_varied(rows)))


def _shared_stand_ins(rows: Sequence[ResultRow]) -> list[str]:
    own = rows[0]
    values = [f"{name} {own.shown_setting(name)}" for name in own.stands_for]
    return [f"All these rows use stand-ins: {', '.join(values)}."] if values else []


def _what_was_tested(claim: Claim, rows: Sequence[ResultRow], trained: Sequence[_Trained]) -> str:
    """Restate a claim with the values that were run, as in "resolution 224 beats 112"."""
    own, *rivals = rows
    varied = _varied(rows)
    first, *others = _labels(rows)
    if len(varied) > 1 and not any(row.labelled for row in rows):
        others = [_labels([own, rival])[1] for rival in rivals]  # each by what it changes
    elif varied and not any(row.labelled for row in rows):
        (name,) = varied
        first = f"{name} {shown(own.settings.get(name))}"
        others = [shown(rival.settings.get(name)) for rival in rivals]

    verb = "beats" if claim.within is None else f"is within ±{claim.within} of"
    parts = [f"{first} {verb} {', '.join(others)}"]
    if any(each.is_frozen for each in trained):
        parts.append("encoder frozen")
    for name in own.stands_for:
        if name not in varied:
            parts.append(f"at {name} {own.shown_setting(name)}")
    return ", ".join(parts)
