"""Whole training steps: loading the batch, forward, backward and Adam."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from bench.config.settings import Precision
from bench.data.manifest import Dataset
from bench.data.vocabulary import END
from bench.launch.device import default_device
from bench.training.loop import Trainer
from bench.training.objectives import CrossEntropy, Item
from benchmarks.measuring import Work, costs, peers_autocast, row
from benchmarks.peers import PlainTransformer
from benchmarks.workload import WIDTH, Workload


def _batches(trainer: Trainer) -> list[list[Item]]:
    return trainer.objective.batches(np.random.default_rng(0))


def stepping(trainer: Trainer) -> Work:
    batches = _batches(trainer)
    return lambda number: trainer.take_steps([batches[number]])


def xe(dataset: Dataset, rounds: int, precision: Precision) -> Iterator[dict[str, Any]]:
    workload = Workload("transformer", dataset, {"precision": precision})
    device = default_device()
    trainer, sizes = workload.trainer("xe"), workload.settings.model
    batches, objective = _batches(trainer), trainer.objective
    assert isinstance(objective, CrossEntropy)
    shape = (sizes[name] for name in ("decoder_dim", "decoder_layers", "heads"))
    peer = PlainTransformer(len(workload.text.vocabulary), WIDTH, *shape).to(device)
    optimizer = torch.optim.Adam(peer.parameters(), 1e-4, fused=True)

    def theirs(number: int) -> None:
        (inputs,) = workload.load([[item.image for item in batches[number]]])
        optimizer.zero_grad()
        with peers_autocast(precision):
            loss = peer(inputs["regions"].values, objective.captions(batches[number]).to(device))
        loss.backward()
        optimizer.step()

    ours, other = costs([stepping(trainer), theirs], rounds)
    yield row("XE step, 10 images x 5 captions", ours, other)


def scst(dataset: Dataset, rounds: int, precision: Precision) -> Iterator[dict[str, Any]]:
    """An untrained model ends at no natural length, so all captions get that of the dataset."""
    workload = Workload("fpdt", dataset, {"precision": precision})
    lengths = [len(caption.split()) + 1 for texts in workload.text.references for caption in texts]
    text = workload.cut_at(round(sum(lengths) / len(lengths)))
    long = [
        [" ".join([caption] * text.max_words) for caption in texts] for texts in text.references
    ]
    workload.model.get_parameter("decoder.predict.bias").data[END] = -100
    trainers = (
        workload.trainer("scst", text),
        workload.trainer("xe", replace(text, references=long)),
    )
    ours, other = costs(list(map(stepping, trainers)), rounds)
    name = f"FPDT's SCST step, 10 images x 5 beams of {text.max_words} words"
    yield row(name, ours, other, inverse=True)
