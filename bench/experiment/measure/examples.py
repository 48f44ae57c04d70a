"""Choosing the single images that a study's page shows, with each row's caption of them."""

from collections.abc import Sequence

import numpy as np

from bench.data.images import thumbnail
from bench.experiment.pictures import Example
from bench.experiment.resources import Resources
from bench.experiment.results import ALL_REFERENCES, ResultRow
from bench.experiment.values import Experiment
from bench.store.records import Scores, document_path, load_predictions

EXAMPLES = 3
MOST_ROWS = 20
MOST_REFERENCES = 5


def choose_examples(
    rows: Sequence[ResultRow], experiment: Experiment, resources: Resources
) -> list[Example]:
    """Return the split's first images, which are a fair sample, then those where rows differ most.

    A row of several seeds shows its first.
    """
    store = resources.store
    scored = [row for row in rows if row.predictions and row.measured[ALL_REFERENCES].stored]
    shown = scored[:MOST_ROWS]
    if len(shown) < 2:
        return []

    base_settings = next((row.settings for row in rows if row.baseline), {})
    labels = [row.short_label(base_settings) for row in shown]
    captions = [load_predictions(store, row.predictions[0]).captions for row in shown]
    by_row = []
    for row in shown:
        scores = Scores.load(document_path(store, "scores", row.measured[ALL_REFERENCES].stored[0]))
        by_row.append(np.ravel(scores.statistics["CIDEr"]))
    ciders = 100 * np.array(by_row).T  # [images, rows]

    first = list(range(min(EXAMPLES, len(ciders))))
    by_spread = np.argsort(-ciders.std(1), kind="stable").tolist()
    differing = [place for place in by_spread if place not in first][:EXAMPLES]

    dataset = resources.dataset(experiment.data)
    captioned = dataset.captioned_rows(experiment.split)
    manifest_rows = [row for row in captioned if dataset.ids[row] in captions[0]]
    examples = []
    for place in first + differing:
        manifest_row = manifest_rows[place]
        image = dataset.manifest.images[manifest_row]
        texts = [by_image[image.id] for by_image in captions]
        example = Example(
            image=image.id,
            photo=thumbnail(dataset.files[manifest_row], False) if dataset.files else "",
            references=image.references[:MOST_REFERENCES],
            captions=list(zip(labels, texts, ciders[place].tolist(), strict=True)),
            differs=place in differing,
        )
        examples.append(example)
    return examples
