"""Choosing and preparing the single images that a study's page shows."""

from collections.abc import Sequence

import numpy as np

from bench.config.settings import Split
from bench.data.images import thumbnail
from bench.data.manifest import Dataset
from bench.runs.figures import Inspection
from bench.runs.pictures import Example, PhotoFigures
from bench.runs.runner import Runner
from bench.sweeps.rows import PlannedRow

EXAMPLES, FIGURES, MOST_ROWS, MOST_REFERENCES = 3, 2, 20, 5


def examples(runner: Runner, rows: Sequence[PlannedRow], max_refs: int | None) -> list[Example]:
    """The split's first images, which are a fair sample, and those on which the rows' CIDEr differs
    most. A row of several seeds shows its first."""
    base = next((row.result.settings for row in rows if row.result.baseline), {})
    decoded = [row for row in rows if row.predictions][:MOST_ROWS]
    stored = [(row.result.short_label(base), row.predictions[0]) for row in decoded]
    scores = [each for _, p in stored if (each := p.score(runner.scorer, max_refs, spice=False))]
    if len(scores) < 2:
        return []
    dataset, split = stored[0][1].dataset, stored[0][1].split
    ciders = 100 * np.array([np.ravel(each.statistics["CIDEr"]) for each in scores]).T
    by_spread = np.argsort(-ciders.std(1), kind="stable").tolist()
    differing = [place for place in by_spread if place >= EXAMPLES][:EXAMPLES]
    captions, found = [(label, p.load().captions) for label, p in stored], []
    for place in [*range(min(EXAMPLES, len(ciders))), *differing]:
        row = dataset.captioned_rows(split)[place]
        image = dataset.manifest.images[row]
        scored = zip(captions, ciders[place].tolist(), strict=True)
        found.append(
            Example(
                image=image.id,
                photo=thumbnail(dataset.files[row], False) if dataset.files else "",
                references=image.references[:MOST_REFERENCES],
                captions=[(label, texts[image.id], cider) for (label, texts), cider in scored],
                differs=place in differing,
            )
        )
    return found


def figures(runner: Runner, row: PlannedRow, dataset: Dataset, split: Split) -> list[PhotoFigures]:
    """Of the row's first run, on the split's first images."""
    run = runner.train(row.plans[0][0])
    (trained,) = runner.members([run], row.plans[0][0].spec.settings)
    found = Inspection(trained).of_rows(dataset, dataset.rows(split)[:FIGURES])
    return [each for each in found if not each.is_empty]
