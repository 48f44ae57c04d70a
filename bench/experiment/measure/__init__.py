"""Step 3, `measure`: from an `Experiment` and its stored captions to a `StudyResult`.

It scores, resamples and judges. It never trains or decodes, and it imports no torch.
"""

from collections.abc import Container, Iterable, Sequence
from pathlib import Path

import numpy as np

from bench.config.schema import replaced
from bench.config.settings import RunSettings, Split
from bench.data.images import thumbnail
from bench.data.manifest import Dataset
from bench.doubts import Doubt, settle
from bench.evidence.statistics import estimates, gain_over_shuffled, resample
from bench.experiment.measure.analysis import analyse, means
from bench.experiment.measure.scores import TrainingCaptions, score_captions, tokenize_unscored
from bench.experiment.pictures import MOST_REFERENCES, Example, Figures
from bench.experiment.resources import Resources
from bench.experiment.table import ALL_REFERENCES, Missing, ResultRow, Scoring, StudyResult, Trained
from bench.experiment.values import AnyCaptioning, Experiment, HubCaptioning, SplitResult, of_runs
from bench.progress import warn
from bench.store.records import (
    RunSpec,
    document_path,
    is_stored,
    load_predictions,
    load_record,
    load_scores,
    parameters_of,
    training_seconds,
)
from bench.store.store import Store

EXAMPLES = 3
MOST_EXAMPLE_ROWS = 20


def measure(
    experiment: Experiment, resources: Resources, failed: Container[str] = ()
) -> StudyResult:
    """Return the experiment's table with its scores, intervals, comparisons and verdicts.

    A row whose captions the store lacks is pending, unless their key has `failed`.
    """
    outline = experiment.outline
    store = resources.store
    lacking: dict[int, Missing] = {}
    keys = []
    for place, seeds in enumerate(experiment.by_row):
        if any(each.key in failed for each in seeds):
            lacking[place] = "failed"
        elif not all(_is_made(each, store) for each in seeds):
            lacking[place] = "pending"
        else:
            keys += outline.rows[place].captions
    dataset = resources.dataset(experiment.data)
    max_refs = outline.references[outline.first_references]
    columns = outline.computed_on(outline.first_references)
    tokenize_unscored(keys, dataset, outline.split, max_refs, columns, resources)

    rows = []
    for place, (row, seeds) in enumerate(zip(outline.rows, experiment.by_row, strict=True)):
        if place in lacking:
            row = row.lacking(lacking[place], outline.labels)
        elif seeds:
            row = _scored_row(row, seeds, experiment, resources)
        rows.append(row)

    result = analyse(replaced(outline, rows=rows), store, resources.scorer.known)
    if not result.is_online_style:
        result = replaced(result, examples=examples_of(result, dataset, store))
    result = _with_figures(result, experiment, dataset, store)
    return result if result.photos else result.without_photos()


def measure_split(
    key: str,
    run: RunSpec,
    settings: RunSettings,
    split: Split,
    doubts: Iterable[Doubt],
    resources: Resources,
) -> SplitResult | None:
    """Return the scores of the captions with this key, or None if the split has no references."""
    dataset = resources.dataset(settings.data)
    columns = resources.default_columns(settings.data)
    is_own = run.data == dataset.key
    training = TrainingCaptions(dataset, run.settings.data.train_images) if is_own else None
    max_refs = settings.score.max_refs
    scored = score_captions(key, dataset, split, max_refs, resources, columns, training)
    if scored is None:
        return None
    empty = list(load_predictions(resources.store, key).captions.values()).count("")
    if empty:
        warn(f"{empty:,} captions of the {split} split have no words, and score 0.")
    scores = scored.scores.marked(doubts)
    intervals = estimates(resample([scores], known=resources.scorer.known))
    return SplitResult(scores, intervals, gain_over_shuffled([scores]))


def _is_made(captioning: AnyCaptioning, store: Store) -> bool:
    is_recorded = all(is_stored(store, "runs", run.id) for run in captioning.runs)
    return is_recorded and captioning.is_stored_in(store)


def _scored_row(
    row: ResultRow, seeds: Sequence[AnyCaptioning], experiment: Experiment, resources: Resources
) -> ResultRow:
    """Return a row with the keys of its scores, and with what its runs have cost."""
    store = resources.store
    for each in seeds:
        if isinstance(each, HubCaptioning):
            row = replaced(row, doubts=[*row.doubts, *_captioners_doubts(each, resources)])
    if experiment.diagnostics:
        by_seed = [load_predictions(store, key).diagnostics for key in row.captions]
        row = replaced(row, diagnostics=means(by_seed))

    counts = [parameters_of(store, run.checkpoint) for run in seeds[0].runs]
    if counts and None not in counts:
        row = replaced(row, parameters=sum(filter(None, counts)))
    if isinstance(row.source, Trained):
        own = seeds[: len(row.captions)]
        seconds = sum(training_seconds(store, run) for each in own for run in each.runs)
        row = replaced(row, seconds=seconds / len(own))

    outline = experiment.outline
    labels = [*outline.references, *row.elsewhere]
    scorings = {label: _scoring(row, label, experiment, resources) for label in labels}
    scorings |= dict.fromkeys(outline.slices, scorings[outline.first_references])
    return replaced(row, scorings=scorings)


def _captioners_doubts(wanted: HubCaptioning, resources: Resources) -> list[Doubt]:
    """Check what a pretrained captioner has said, as a file of its captions would be checked."""
    dataset = resources.dataset(wanted.data)
    rows = dataset.captioned_rows(wanted.split)
    if not rows:
        return []
    said = load_predictions(resources.store, wanted.key).captions
    captions = {dataset.ids[row]: said[dataset.ids[row]] for row in rows}
    name = Path(wanted.settings.model).name
    doubts = resources.scorer.doubts(name, captions, dataset.references(rows), made_here=True)
    settle(doubts, wanted.as_is or resources.as_is, "row")
    return doubts


def _scoring(row: ResultRow, label: str, experiment: Experiment, resources: Resources) -> Scoring:
    """Score a row's seeds against one set of references, or on another dataset."""
    outline = experiment.outline
    dataset = resources.dataset(experiment.data)
    is_trained = isinstance(row.source, Trained)
    limit = (
        load_record(resources.store, row.runs[0]).settings.data.train_images if is_trained else None
    )
    training = TrainingCaptions(dataset, limit)
    split = outline.split
    if label in outline.datasets:
        other = outline.datasets[label]
        dataset, split, count = resources.dataset(other.settings), other.split, other.max_refs
    else:
        count = outline.references[label]
        # A column such as c40 is only c40 if every image has that many references.
        fewest = min(map(len, dataset.references(dataset.captioned_rows(split))), default=0)
        if label != ALL_REFERENCES and count and fewest < count:
            return Scoring(missing="few references")

    columns = outline.computed_on(label)
    seeds = []
    for key in row.elsewhere.get(label, row.captions):
        scored = score_captions(key, dataset, split, count, resources, columns, training)
        if scored is None:
            return Scoring(missing="no references")
        seeds.append(scored)
    signature = seeds[0].scores.marked([*dataset.doubts, *row.doubts]).signature
    return Scoring(by_seed=[seed.keys for seed in seeds], signature=signature)


def examples_of(result: StudyResult, dataset: Dataset, store: Store) -> list[Example]:
    """Return the split's first images, which are a fair sample, then those where rows differ most.

    A row of several seeds shows its first.
    """
    places = [place for place, row in enumerate(result.rows) if row.measured][:MOST_EXAMPLE_ROWS]
    if len(places) < 2:
        return []
    rows = [result.rows[place] for place in places]
    captions = [load_predictions(store, row.captions[0]).captions for row in rows]
    scores = [load_scores(store, row.scorings[ALL_REFERENCES].by_seed[0][:1]) for row in rows]
    ciders = (
        100 * np.array([np.ravel(each.statistics["CIDEr"]) for each in scores]).T
    )  # [images, rows]

    first = list(range(min(EXAMPLES, len(ciders))))
    by_spread = np.argsort(-ciders.std(1), kind="stable").tolist()
    differing = [number for number in by_spread if number not in first][:EXAMPLES]

    examples = []
    for number in first + differing:
        image = scores[0].images[number]
        texts = [by_image[image] for by_image in captions]
        references = dataset.manifest.images[dataset.ids.index(image)].references
        example = Example(
            image=image,
            photo=_photo(image, dataset, is_square=False),
            references=references[:MOST_REFERENCES],
            captions=list(zip(places, texts, ciders[number].tolist(), strict=True)),
            differs=number in differing,
        )
        examples.append(example)
    return examples


def _with_figures(
    result: StudyResult, experiment: Experiment, dataset: Dataset, store: Store
) -> StudyResult:
    """Add the maps that `execute` has drawn, over their photos."""
    for captioning in of_runs(experiment.wanted):
        if not (captioning.illustrated and captioning.is_stored_in(store)):
            continue
        key = captioning.figures_key(store)
        path = document_path(store, "figures", key)
        if path.exists():
            figures = Figures.load(path)
            shown = [
                replaced(each, photo=_photo(each.image, dataset, True)) for each in figures.photos
            ]
            return replaced(result, figures=shown, figures_missing=figures.missing, figures_key=key)
    return result


def _photo(image: str, dataset: Dataset, is_square: bool) -> str:
    return thumbnail(dataset.files[dataset.ids.index(image)], is_square) if dataset.files else ""
