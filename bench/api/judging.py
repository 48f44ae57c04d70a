"""Scoring, comparing and ranking anyone's captions."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypedDict, Unpack

from bench.api.outcomes import (
    Comparison,
    Ranking,
    ScoreResult,
    ranking_outcome,
    with_notes,
)
from bench.config.settings import SpiceSettings, Split
from bench.errors import UserError, first_few
from bench.evidence.facts import Difference, Estimate, lead
from bench.evidence.statistics import (
    Resampled,
    ScoredSeeds,
    difference_spread,
    differences,
    estimates,
    resample_all,
)
from bench.experiment.table import StudyResult
from bench.metrics.registry import by_column, metrics_of, named_columns, of_slice
from bench.metrics.systems import GivenReferences, Ground, Judging, ScoredSystem, System, seeds_in
from bench.progress import say
from bench.reporting.album import Albums
from bench.reporting.pages import check_free, render_comparison
from bench.reporting.terminal import comparison_text, lead_text, score_text
from bench.reporting.wording import (
    doubt_text,
    in_words,
    missing_interval_note,
    slice_notes,
    unresampled_note,
)
from bench.runs.ranking import passing_workspace, ranked_table, system_names
from bench.store.workspace import Location


class Reading(TypedDict, total=False):
    """How systems and their references are read. `Judging` has the defaults."""

    max_refs: int | None
    split: Split
    workspace: Location
    profile: str | None
    pred_column: str | Sequence[str] | None
    pred_image_column: str | None
    ref_column: str | None
    ref_image_column: str | None
    ref_separator: str | None
    as_is: bool


class Scoring(Reading, total=False):
    """That, and what is computed of them."""

    metrics: Sequence[str] | None
    meteor: bool
    spice: SpiceSettings | None
    images: Location | None
    objects: Location | None
    synonyms: Location | None
    slices: Mapping[str, Mapping[str, Any]] | None


def score(
    predictions: System, references: GivenReferences | None = None, **options: Unpack[Scoring]
) -> ScoreResult:
    """Return the scores, multiplied by 100, each with its 95% interval.

    `predictions` is a file, a run's id or a mapping from image id to caption, or a list of those
    for several seeds. `references` is a dataset or a mapping to lists. A run brings its own, and so
    do a `profile` and another harness's file. The options are those of the command.
    Doubtful captions or images raise `UserError`, unless they are to be scored `as_is`.
    """
    with in_words():
        (system,) = Judging(references, **options).score(predictions)
        first = system.seeds[0]
        (found,) = _by_column([system], lambda resampled: [estimates(resampled[0])])
        remarks = _remarks(system.ground, found)
        as_json = {
            "images": len(first.images),
            "scores": {metric: each.score for metric, each in found.items()},
            "signature": first.signature,
            "intervals": {metric: [each.low, each.high] for metric, each in found.items()},
        }
        doubts = list(map(doubt_text, system.doubts))
        return ScoreResult(
            text=score_text(found, first.signature, len(system.seeds), [*doubts, *remarks]),
            json=with_notes(as_json, *remarks),
            images=len(first.images),
            seeds=len(system.seeds),
            signature=first.signature,
            estimates=found,
            doubts=doubts,
        )


def compare(
    a: System,
    b: System,
    references: GivenReferences | None = None,
    *,
    shared_images: bool = False,
    metric: str | None = None,
    names: Sequence[str | None] = (),
    out: Location | None = None,
    **options: Unpack[Scoring],
) -> Comparison:
    """Return A minus B for each metric, paired over images. The options are those of `rank`."""
    judging = Judging(references, **options)
    with in_words():
        systems, metric = _judged([a, b], names, judging, shared_images, metric, out)
        scored = list(systems.values())
        whole: list[Resampled] = []

        def tested(pair: list[Resampled]) -> list[dict[str, Any]]:
            whole[:] = whole or pair
            return [differences(*pair), estimates(pair[0]), estimates(pair[1])]

        found, *of_sides = _by_column(scored, tested)
        sides = []
        for system, own in zip(scored, of_sides, strict=True):
            sides.append((own, system.seeds[0].signature, len(system.seeds)))
        remarks = _remarks(scored[0].ground, found, *of_sides)
        doubts = dict.fromkeys(doubt_text(each) for system in scored for each in system.doubts)

        spread = difference_spread(whole[0], whole[1], metric)
        gain = lead(found[metric], whole[0].samples[metric].higher_is_better)
        verdict = lead_text(gain, metric, spread.lone_seeds)
        if out is not None:
            _ranked(systems, metric, judging, out)
        text = comparison_text(sides, found, verdict, spread, [*doubts, *remarks])
        return Comparison(found, text, *remarks)


def rank(
    systems: Sequence[System],
    references: GivenReferences | None = None,
    *,
    shared_images: bool = False,
    metric: str | None = None,
    names: Sequence[str | None] = (),
    out: Location | None = None,
    **options: Unpack[Scoring],
) -> Ranking:
    """Rank systems by `metric`, and test every pair with Holm's correction.

    `pred_column` may name one column for each system, and `names` gives each a name. With
    `shared_images`, images that only some have are left out instead of refused. `out` is a folder
    for the page. The other options are those of `score`.
    """
    if isinstance(systems, str | os.PathLike | Mapping) or len(systems) < 2:
        raise UserError("Give a list of two or more systems. `bench score` takes a single one.")
    judging = Judging(references, **options)
    with in_words():
        scored, metric = _judged(systems, names, judging, shared_images, metric, out)
        result, page = _ranked(scored, metric, judging, out)

        # In JSON, a file without a name of its own is called as it was given.
        called = {}
        for label, system, name in zip_longest(scored, systems, names):
            seeds = seeds_in(system)
            is_file = not name and not any(isinstance(each, Mapping) for each in seeds)
            called[label] = ",".join(map(str, seeds)) if is_file else label
        if len(set(called.values())) < len(called):
            called = {label: label for label in called}
        return ranking_outcome(result, called, page)


def _judged(
    systems: Sequence[System],
    names: Sequence[str | None],
    judging: Judging,
    shared_images: bool,
    metric: str | None,
    out: Location | None,
) -> tuple[dict[str, ScoredSystem], str]:
    """Return the scored systems by their names, and the metric that they are tested in."""
    if out is not None:
        check_free(Path(out))
    if names and len(names) != len(systems):
        raise UserError("Give one name for each system, or none.")
    columns = [] if isinstance(judging.pred_column, str) else judging.pred_column or []
    labels = [name or own for name, own in zip_longest(names, system_names(systems, columns))]
    if len(set(labels)) < len(labels):
        raise UserError(f"Each system needs a name of its own: {first_few(labels, 10)}.")

    if metric is None:
        asked = named_columns(judging.asked or ["CIDEr"], metrics_of(Path(judging.workspace)))
        metric = "CIDEr" if "CIDEr" in asked else asked[0]
    scored = judging.score(*systems, shared_images=shared_images, metric=metric)
    if len(scored[0].ground.images) < 2:
        raise UserError("A paired comparison needs the same images on both sides, two or more.")
    return dict(zip(labels, scored, strict=True)), metric


def _ranked(
    systems: Mapping[str, ScoredSystem], metric: str, judging: Judging, out: Location | None
) -> tuple[StudyResult, Path | None]:
    """Return the systems' table, and its page if there is a folder for one."""
    truth = next(iter(systems.values())).ground.truth
    with passing_workspace(Path(judging.workspace)) as workspace:
        with_photos = bool(out is not None and (judging.images or truth.split))
        result, dataset = ranked_table(systems, metric, workspace.store, with_photos)
        if out is None:
            return result, None
        page = render_comparison(result, Path(out), Albums(workspace, lambda _: dataset))
        say(f"Open {page}")
        return result, page


def _by_column(
    systems: Sequence[ScoredSystem], find: Callable[[list[Resampled]], list[dict[str, Any]]]
) -> list[dict[str, Any]]:
    """Return what `find` makes of the resampled systems, on the whole split and on each slice.

    It gives mappings by metric. In the result, a slice's keys are like "CIDEr dogs".
    """
    ground = systems[0].ground
    joined: dict[int, dict[str, Any]] = defaultdict(dict)
    for label, sliced in [("", None), *ground.slices.items()]:
        sides = []
        for system in systems:
            seeds = system.seeds
            if sliced:
                seeds = [of_slice(seed, sliced.places, ground.known) for seed in seeds]
            sides.append(ScoredSeeds(seeds, system.parents, system.is_imported))
        for place, found in enumerate(find(resample_all(sides, ground.known))):
            for column in sliced.metrics if sliced else ground.columns:
                if column in found:
                    joined[place][f"{column} {label}".strip()] = found[column]
    return list(joined.values())


def _remarks(ground: Ground, *figures: Mapping[str, Estimate | Difference]) -> list[str]:
    """Say what the slices are, and why any of these figures has no interval."""
    known = by_column(ground.known)
    counts = [column for column in ground.columns if not known[column].has_interval]
    of_counts = {f"{name} {label}".strip() for name in counts for label in ["", *ground.slices]}
    others = [each for found in figures for name, each in found.items() if name not in of_counts]
    notes = [*slice_notes(ground.slices), missing_interval_note(others), unresampled_note(counts)]
    return list(filter(None, notes))
