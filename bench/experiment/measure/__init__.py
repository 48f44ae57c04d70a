"""Step 3, `measure`: from an `Experiment` and its stored captions to a `StudyResult`.

It scores, resamples and judges. It never trains or decodes, and it imports no torch.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean

from bench.config.settings import Split
from bench.evidence.statistics import (
    Resampled,
    differences,
    estimates,
    gain_over_shuffled,
    holm,
    resample,
)
from bench.evidence.verdicts import judge
from bench.experiment.measure.examples import choose_examples
from bench.experiment.measure.scores import score_captions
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
from bench.store.records import Checkpoint, document_path, load_predictions, weights_path
from bench.store.scores import Scores
from bench.store.store import Store
from bench.store.tensors import count_weights

Place = tuple[int, str]
"""A row's place in the table, and the label of a set of references."""


def measure(experiment: Experiment, execution: Execution, resources: Resources) -> StudyResult:
    """Return the experiment's table with its scores, intervals, comparisons and verdicts."""
    outline = experiment.outline
    rows = []
    for row, seeds in zip(outline.rows, experiment.seeds, strict=True):
        rows.append(_executed_row(row, seeds, experiment, execution, resources.store))

    cells: dict[Place, Measured] = {}
    systems: dict[Place, Resampled] = {}
    for place, row in enumerate(rows):
        if not row.predictions:
            continue
        for label in outline.references:
            cells[place, label], system = _score_row(row, label, experiment, resources)
            if system:
                systems[place, label] = system
    cells = _compared_with_baseline(cells, systems, rows)

    for place, row in enumerate(rows):
        if row.predictions:
            measured = {label: cells[place, label] for label in outline.references}
            rows[place] = row.model_copy(update={"measured": measured})

    verdicts = []
    for claim in (verdict.claim for verdict in outline.verdicts):
        by_row = [systems.get((place, claim.references)) for place in range(len(rows))]
        verdicts.append(judge(claim, outline.rows_of(claim), by_row))

    result = outline.model_copy(update={"rows": rows, "verdicts": verdicts})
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
            by_split[split] = scored.scores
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

    keys = [captioning.key for captioning in seeds] or row.file_keys
    update: dict[str, object] = {"predictions": keys}
    if keys and experiment.diagnostics:
        update["diagnostics"] = _means([load_predictions(store, key).diagnostics for key in keys])
    if seeds:
        weights = [weights_path(store, run.checkpoint) for run in seeds[0].runs]
        update["parameters"] = sum(map(count_weights, weights))
        update["seconds"] = fmean(_training_seconds(captioning, store) for captioning in seeds)
    return row.model_copy(update=update)


def _training_seconds(captioning: Captioning, store: Store) -> float:
    seconds = 0.0
    for run in captioning.runs:
        for key in run.checkpoints.values():
            seconds += Checkpoint.load(document_path(store, "checkpoints", key)).seconds
    return seconds


def _score_row(
    row: ResultRow, label: str, experiment: Experiment, resources: Resources
) -> tuple[Measured, Resampled | None]:
    """Return a row's cells for one set of references, and the resamples behind its intervals."""
    dataset = resources.dataset(experiment.data)
    split = experiment.split
    count = experiment.reference_counts[label]

    # A column such as c40 is only c40 if every image has that many references.
    fewest = min(map(len, dataset.references(dataset.captioned_rows(split))), default=0)
    if label != ALL_REFERENCES and count and fewest < count:
        return Measured(missing=f"needs {count} references"), None

    seeds = []
    stored = []
    for key in row.predictions:
        scored = score_captions(key, dataset, split, count, resources, experiment.outline.metrics)
        if scored is None:
            return Measured(missing="no references"), None
        seeds.append(scored.scores)
        stored += scored.keys

    system = resample(seeds)
    measured = Measured(
        scores=estimates(system),
        by_seed=[seed.scores["CIDEr"] for seed in seeds],
        signature=seeds[0].signature,
        stored=stored,
        checks=_means([seed.checks for seed in seeds]),
        warnings=[warning for seed in seeds for warning in seed.warnings],
        against_shuffled=gain_over_shuffled(seeds),
    )
    return measured, system


def _compared_with_baseline(
    cells: Mapping[Place, Measured], systems: Mapping[Place, Resampled], rows: Sequence[ResultRow]
) -> dict[Place, Measured]:
    """Add each row's CIDEr minus the baseline row's, with Holm's correction over the table."""
    baselines = {}
    for (place, label), system in systems.items():
        if rows[place].baseline:
            baselines[label] = system

    found = {}
    for (place, label), system in systems.items():
        if not rows[place].baseline and label in baselines and len(system.images) > 1:
            found[place, label] = differences(system, baselines[label])["CIDEr"]

    compared = dict(cells)
    corrected = holm([difference.p for difference in found.values()])
    for (cell, difference), p in zip(found.items(), corrected, strict=True):
        update = {"against_baseline": difference, "holm_p": p}
        compared[cell] = cells[cell].model_copy(update=update)
    return compared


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
