"""What an experiment will cost, projected from a few timed steps. Nothing is stored."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.config.schema import replaced
from bench.data.manifest import Dataset
from bench.experiment.execute.phases import set_up_phase
from bench.experiment.inputs import RunInputs, open_inputs
from bench.experiment.resources import Resources
from bench.experiment.values import Captioning, Cost, Projection
from bench.features.inputs import InputReader, Photos
from bench.features.source import Sample, Source
from bench.features.store import SHARD_IMAGES
from bench.launch.device import choose_precision, default_device, threads, threads_for
from bench.launch.job import Launcher
from bench.launch.loading import Load
from bench.store.keys import digest
from bench.store.records import RunSpec, phases_to_train, resume_path
from bench.training.checkpoints import finished_epochs

TIMED_STEPS = 3
SAMPLE_IMAGES = 16
_RESUME_COPIES = 8  # weights, best weights and Adam's two, twice over while the file is replaced


def project_cost(rows: Sequence[Sequence[Captioning]], estimator: "Estimator") -> Projection:
    """Return the time and disk that `execute` would need if every phase ran to its last epoch.

    Each of `rows` has the captionings of one row of a table.
    """
    costs = []
    runs_to_train = 0
    for seeds in rows:
        cost = sum((estimator.cost(captioning) for captioning in seeds), Cost())
        costs.append(cost)
        if cost.training:
            runs_to_train += sum(len(captioning.runs) for captioning in seeds)

    return Projection(
        rows=costs,
        at_once=max(1, min(estimator.slots, runs_to_train)),
        on_cluster=estimator.on_cluster,
        device=default_device().type,
        free_bytes=shutil.disk_usage(estimator.resources.store.root).free,
    )


@dataclass(frozen=True)
class _Timing:
    epoch_seconds: float
    seconds_per_image: dict[int, float]
    """Of decoding, by the beam's width."""
    weight_bytes: int


class Estimator:
    """Counts each piece of work once, for the first captioning that needs it."""

    def __init__(self, resources: Resources, launcher: Launcher | None = None) -> None:
        """Without a launcher, the work is that of this process."""
        self.resources = resources
        self.on_cluster = launcher is not None and not launcher.is_local
        self.slots = launcher.slots if launcher and launcher.is_local else 1
        self.loads: list[Load] = []
        """What the batches of the phases that were timed ask of shared memory."""
        self._counted: set[Any] = set()
        self._samples: dict[str, Sample] = {}
        self._timings: dict[str, _Timing] = {}

    def try_every_phase(self, run: RunSpec) -> None:
        """Take a few steps of each phase of a run's recipe, even past its stage, and decode."""
        inputs = open_inputs(run.model, run.settings, self.resources)
        for name in run.settings.phases:
            self._timing(run, inputs, name)

    def cost(self, captioning: Captioning) -> Cost:
        is_decoded = captioning.is_stored_in(self.resources.store)
        needs_decoding = self._is_new(captioning.key)
        total = Cost()
        if is_decoded:
            return total
        for run in captioning.runs:
            if run.settings.authors:
                continue  # nothing is trained, and its decoding is not timed
            inputs = open_inputs(run.model, run.settings, self.resources)
            other = captioning.elsewhere
            dataset = self.resources.dataset(other.data) if other else inputs.dataset
            rows = dataset.rows(captioning.split)
            total += self._extraction(inputs, inputs.dataset, inputs.rows(captioning.own_splits))
            if other and not (other.imported or other.graphs):
                total += self._extraction(inputs, dataset, rows)
            total += self._training(run, inputs)
            if needs_decoding:
                timing = self._timing(run, inputs, run.settings.stage)
                per_image = timing.seconds_per_image[run.settings.decode.beam]
                total += Cost(training=len(rows) * per_image)
        return total

    def _extraction(self, inputs: RunInputs, dataset: Dataset, rows: Sequence[int]) -> Cost:
        total = Cost()
        for source in inputs.sources.stored.values():
            lacking = source.lacking(dataset, rows)
            if not lacking:
                continue
            for key, per_image in self._sample(inputs, source, dataset).costs.items():
                shards = [shard for shard in lacking.get(key, []) if self._is_new((key, shard))]
                images = sum(_images_in(shard, dataset) for shard in shards)
                total += Cost(extracting=images * per_image.seconds, size=images * per_image.size)
        return total

    def _training(self, run: RunSpec, inputs: RunInputs) -> Cost:
        store = self.resources.store
        lacking = phases_to_train(store, run)
        total = Cost()
        for name, key in run.checkpoints.items():
            if key not in lacking or not self._is_new(key):
                continue
            phase = run.settings.phases[name]
            timing = self._timing(run, inputs, name)
            epoch_seconds = timing.epoch_seconds
            if not phase.pretraining:
                epoch_seconds += len(inputs.val_rows) * timing.seconds_per_image[phase.val_beam]
            epochs = phase.epochs - finished_epochs(resume_path(store, key))
            total += Cost(
                training=epochs * epoch_seconds,
                size=timing.weight_bytes,
                transient=_RESUME_COPIES * timing.weight_bytes,
            )
        return total

    def _is_new(self, work: Any) -> bool:
        is_new = work not in self._counted
        self._counted.add(work)
        return is_new

    def _sample(self, inputs: RunInputs, source: Source, dataset: Dataset) -> Sample:
        """Return a few images' features, with the cost of extracting those that are missing."""
        key = f"{source.key(dataset)} {source.name}"
        if key not in self._samples:
            rows = range(min(SAMPLE_IMAGES, len(inputs.train_rows), len(dataset.ids)))
            if source.lacking(dataset, range(len(dataset.manifest.images))):
                self._samples[key] = source.sample(dataset, rows)
            else:
                read = source.reader(dataset, rows)
                self._samples[key] = Sample([read(row) for row in rows], {})
        return self._samples[key]

    def _timing(self, run: RunSpec, inputs: RunInputs, name: str) -> _Timing:
        """Time a phase. Runs that differ only in seed, learning rate or epochs share one timing."""
        settings = run.settings
        key = digest(
            [run.code, settings.model, settings.vocabulary.keyed(), settings.decode.keyed()],
            [inputs.sources.identities(), len(inputs.train_rows)],
            [name, settings.phases[name].keyed("lr", "epochs")],
        )
        if key not in self._timings:
            reader = self._sample_reader(inputs)
            with threads(threads_for(self.slots)):
                self._timings[key] = self._time(run, inputs, name, reader)
        return self._timings[key]

    def _sample_reader(self, inputs: RunInputs) -> InputReader:
        """Return a reader that gives every image the features of one of the few sampled ones."""
        readers: dict[str, Any] = {}
        for name, source in inputs.sources.stored.items():
            readers[name] = partial(_cycled, self._sample(inputs, source, inputs.dataset).arrays)
        if inputs.sources.trained_vit:
            readers["pixels"] = Photos(inputs.dataset.photos, inputs.sources.trained_vit.resolution)
        return InputReader(readers, inputs.settings.loader_workers)

    def _time(self, run: RunSpec, inputs: RunInputs, name: str, reader: InputReader) -> _Timing:
        setup = set_up_phase(run, name, inputs, reader)

        # An untrained model never ends a caption. A trained one ends most of them by this length.
        lengths = [len(text.split()) + 1 for texts in setup.text.references for text in texts]
        max_words = min(setup.text.max_words, int(np.quantile(lengths, 0.9)))
        # Any learning rate takes as long, and this one cannot diverge.
        phase = replaced(setup.phase, lr=1e-12)
        setup = replace(setup, phase=phase, text=replace(setup.text, max_words=max_words))

        model = setup.new_model(pretrained=False)
        never_written = Path()
        epoch_seconds = setup.trainer(model, never_written).time_epoch(TIMED_STEPS)

        rows = inputs.val_rows[: run.settings.decode.batch_images]
        for batch in (rows, inputs.train_rows[: phase.batch_images]):
            self.loads.append(reader.load_of(batch, default_device()))

        precision = choose_precision(run.settings.precision, default_device())
        seconds_per_image = {}
        for beam in {phase.val_beam, run.settings.decode.beam}:
            start = time.perf_counter()
            setup.cider(model, rows, beam, precision)
            seconds_per_image[beam] = (time.perf_counter() - start) / len(rows)

        weight_bytes = sum(weight.nbytes for weight in model.state_dict().values())
        return _Timing(epoch_seconds, seconds_per_image, weight_bytes)


def _images_in(shard: int, dataset: Dataset) -> int:
    left = len(dataset.manifest.images) - shard * SHARD_IMAGES
    return min(left, SHARD_IMAGES)


def _cycled(arrays: list[NDArray[Any]], row: int) -> NDArray[Any]:
    return arrays[row % len(arrays)]
