"""The SCST reward beside pycocoevalcap's `Cider`."""

from collections.abc import Iterator
from typing import Any

from pycocoevalcap.cider.cider import Cider

from bench.data.manifest import Dataset
from bench.data.vocabulary import END, SPECIAL, pad_rows, stack_padded
from bench.training.reward import CiderReward
from benchmarks.measuring import costs, row
from benchmarks.workload import Workload

IMAGES, CAPTIONS = 50, 5


def measure(dataset: Dataset, rounds: int) -> Iterator[dict[str, Any]]:
    """An image's candidates are three of its own references and two of the next image's."""
    text = Workload("fpdt", dataset).text
    references, vocabulary = text.references, text.vocabulary
    reward, batches = CiderReward(references, vocabulary), []
    for number in range(rounds + 1):
        images = range(number * IMAGES, (number + 1) * IMAGES)
        groups = [[*references[i][:3], *references[i + 1][:2]] for i in images]
        numbers = [[vocabulary.encode(c, text.max_words) for c in group] for group in groups]
        spelled = [[" ".join(vocabulary.words[n] for n in c)] for group in numbers for c in group]
        truth = [[f"{c} {SPECIAL[END]}" for c in references[i]] for i in images for _ in groups[0]]
        arrays = stack_padded([pad_rows(group) for group in numbers])
        batches.append(((images, arrays), (dict(enumerate(truth)), dict(enumerate(spelled)))))
    ours, theirs = costs(
        [lambda n: reward(*batches[n][0]), lambda n: Cider().compute_score(*batches[n][1])], rounds
    )
    yield row(f"Reward, {IMAGES} images x {CAPTIONS} captions", ours, theirs)
