"""Step 3, `measure`: from an `Experiment` and its stored captions to a `StudyResult`.

It scores, resamples and judges. It never trains or decodes, and it imports no torch.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from bench.config.settings import Split
from bench.doubts import settle
from bench.experiment.measure.analysis import analyse
from bench.experiment.measure.examples import choose_examples
from bench.experiment.measure.scores import score_captions, tokenize_unscored
from bench.experiment.resources import Resources
from bench.experiment.results import (
    ALL_REFERENCES,
    FAILED,
    PENDING,
    Measured,
    ResultRow,
    StudyResult,
)
from bench.experiment.values import Captioning, Execution, Experiment
from bench.store.records import Scores, load_predictions, training_seconds, weights_path
from bench.store.store import Store
from bench.store.tensors import count_weights


def measure(experiment: Experiment, execution: Execution, resources: Resources) -> StudyResult:
    """Return the experiment's table with its scores, intervals, comparisons and verdicts."""
    executed = []
    for row, seeds in zip(experiment.outline.rows, experiment.seeds, strict=True):
        executed.append(_executed_row(row, seeds, experiment, execution, resources.store))

    keys = [key for row in executed for key in row.predictions]
    max_refs = next(iter(experiment.reference_counts.values()))
    tokenize_unscored(
        keys, resources.dataset(experiment.data), experiment.split, max_refs, resources
    )
    checked = [_with_captioners_doubts(row, experiment, resources) for row in executed]
    rows = [_scored_row(row, experiment, resources) for row in checked]
    scored = experiment.outline.model_copy(update={"rows": rows})
    result = analyse(scored, resources.store, resources.scorer.known)
    return _illustrated(result, experiment, execution, resources)


def measure_run(wanted: Sequence[Captioning], resources: Resources) -> dict[Split, Scores]:
    """Return a single run's scores on each of these splits that has references."""
    by_split = {}
    for captioning in wanted:
        settings = captioning.runs[0].settings
        dataset = resources.dataset(settings.data)
        split = captioning.split
        scored = score_captions(captioning.key, dataset, split, settings.score.max_refs, resources)
        if scored:
            by_split[split] = scored.scores.marked(captioning.runs[0].doubts)
    return by_split


def _executed_row(
    row: ResultRow,
    seeds: Sequence[Captioning],
    experiment: Experiment,
    execution: Execution,
    store: Store,
) -> ResultRow:
    """Return a row with its captions' keys and all that is no score, or with why it has none."""
    references = experiment.outline.references
    if row.runs and not seeds:
        return row.missing(PENDING, references)
    if any(captioning.key in execution.failures for captioning in seeds):
        return row.missing(FAILED, references)

    if any(key in execution.failures for key in row.file_keys):
        return row.missing(FAILED, references)
    if row.captioner and all(each.key != row.file_keys[0] for each in experiment.pretrained):
        return row.missing(PENDING, references)

    keys = [captioning.key for captioning in seeds] or row.file_keys
    update: dict[str, object] = {"predictions": keys}
    if keys and experiment.diagnostics:
        update["diagnostics"] = _means([load_predictions(store, key).diagnostics for key in keys])
    if seeds:
        weights = [weights_path(store, run.checkpoint) for run in seeds[0].runs]
        update["parameters"] = sum(map(count_weights, weights))
        runs = [run for captioning in seeds for run in captioning.runs]
        if not row.imported:
            update["seconds"] = sum(training_seconds(store, run) for run in runs) / len(seeds)
    return row.model_copy(update=update)


def _with_captioners_doubts(
    row: ResultRow, experiment: Experiment, resources: Resources
) -> ResultRow:
    """Check what a pretrained captioner has said, as a file of its captions would be checked."""
    dataset = resources.dataset(experiment.data)
    rows = dataset.captioned_rows(experiment.split)
    if not (row.captioner and row.predictions and rows):
        return row
    (key,) = row.predictions
    said = load_predictions(resources.store, key).captions
    captions = {dataset.ids[place]: said[dataset.ids[place]] for place in rows}
    name = Path(row.captioner).name
    doubts = resources.scorer.doubts(name, captions, dataset.references(rows), made_here=True)
    as_is = any(each.as_is for each in experiment.pretrained if each.key == key)
    settle(doubts, as_is or resources.as_is, "row")
    return row.model_copy(update={"doubts": doubts})


def _scored_row(row: ResultRow, experiment: Experiment, resources: Resources) -> ResultRow:
    if not row.predictions:
        return row
    labels = experiment.outline.references
    measured = {label: _score(row, label, experiment, resources) for label in labels}
    return row.model_copy(update={"measured": measured})


def _score(row: ResultRow, label: str, experiment: Experiment, resources: Resources) -> Measured:
    """Score a row's seeds against one set of references. The intervals come later."""
    dataset = resources.dataset(experiment.data)
    split = experiment.split
    count = experiment.reference_counts[label]

    # A column such as c40 is only c40 if every image has that many references.
    fewest = min(map(len, dataset.references(dataset.captioned_rows(split))), default=0)
    if label != ALL_REFERENCES and count and fewest < count:
        return Measured(missing=f"needs {count} references")

    seeds = []
    stored = []
    for key in row.predictions:
        scored = score_captions(key, dataset, split, count, resources, experiment.outline.metrics)
        if scored is None:
            return Measured(missing="no references")
        seeds.append(scored.scores)
        stored += scored.keys

    return Measured(
        by_seed=[seed.scores["CIDEr"] for seed in seeds],
        signature=seeds[0].marked([*dataset.doubts, *row.doubts]).signature,
        stored=stored,
        checks=_means([seed.checks for seed in seeds]),
    )


def _illustrated(
    result: StudyResult, experiment: Experiment, execution: Execution, resources: Resources
) -> StudyResult:
    """Add the example images, and the maps that `execute` has drawn."""
    update: dict[str, object] = {}
    if not experiment.is_online_style:
        update["examples"] = choose_examples(result.rows, experiment, resources)
    for captioning in experiment.wanted:
        if captioning.illustrated and captioning.key in execution.figures:
            figures = execution.figures[captioning.key]
            update |= {"figures": figures.photos, "figures_missing": figures.missing}

    illustrated = result.model_copy(update=update)
    return illustrated if result.photos else illustrated.without_photos()


def _means(seeds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: fmean(seed[name] for seed in seeds) for name in seeds[0]}
