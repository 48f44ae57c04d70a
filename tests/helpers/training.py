"""A trainer that needs no dataset."""

import numpy as np
import torch

from bench.config.settings import PassSettings, ScstPhase, XePhase
from bench.data.vocabulary import END, Vocabulary, pad_rows, stack_padded
from bench.features.inputs import collate
from bench.training import loop
from bench.training.objectives import TrainingText, objective_for
from tests.helpers import tiny

REFERENCES = [
    [f"a {colour} {shape}", f"one {colour} {shape} here", f"the {shape} is {colour}"]
    for colour in ("red", "blue", "green")
    for shape in ("circle", "square")
]


TEXT = TrainingText(REFERENCES, Vocabulary.from_captions(map(" ".join, REFERENCES), 1), 6)


XE = XePhase(objective="xe", epochs=3, lr=3e-3, batch_captions=6, captions_per_image=3)


def scst(baseline, **changes):
    values = {"epochs": 3, "lr": 1e-3, "batch_images": 2, "samples": 4} | changes
    return ScstPhase(objective="scst", baseline=baseline, **values)


def trainer(phase, path, model=None, scores=None, precision="float32", **changes):
    built, names = tiny.build("fpdt", len(TEXT.vocabulary), **changes)
    model, images = model or built, tiny.images(names, len(REFERENCES))
    left = iter(scores or [])
    return loop.Trainer(
        passes=PassSettings(precision=precision),
        label="test",
        model=model,
        phase=phase,
        objective=objective_for("xe", phase, TEXT),
        load=lambda batches: (collate([images[i] for i in batch]) for batch in batches),
        validate=lambda _: next(left) if scores else model.decoder.predict.bias[5].item(),
        seed=7,
        resume_file=path / "resume.pt",
    )


SENTENCES = [
    "a red circle",
    "a blue circle on the left",
    "two red squares",
    "two blue squares on the right",
    "a red square on the right",
    "the left circle",
    "two circles",
    "a blue square",
]


VOCABULARY = Vocabulary.from_captions(SENTENCES, 1)


def random_captions(images, each):
    rng = np.random.default_rng(0)
    rows = [
        [[*rng.integers(4, 12, rng.integers(0, 6)), END] for _ in range(each)]
        for _ in range(images)
    ]
    return torch.from_numpy(stack_padded([pad_rows(group) for group in rows]))
