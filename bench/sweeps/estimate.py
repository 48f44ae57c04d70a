"""What a sweep will cost, projected from a few timed steps. It trains and extracts nothing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.config.settings import Split
from bench.features.inputs import InputReader, Photos
from bench.features.source import Sample, Source
from bench.features.store import SHARD_IMAGES
from bench.registry import Models
from bench.runs.attempts import resume_path
from bench.runs.phase import PhaseJob
from bench.runs.plan import Plan, ensemble_key
from bench.runs.records import document_path
from bench.storage.keys import digest
from bench.training.checkpoints import finished_epochs

TIMED_STEPS = 3
SAMPLE_IMAGES = 16
_RESUME_COPIES = 8  # weights, best weights and Adam's two, twice over while the file is replaced


@dataclass
class Estimate:
    extracting: float = 0.0
    training: float = 0.0
    """Seconds, with validation and decoding."""
    size: float = 0.0
    """Bytes that stay."""


@dataclass(frozen=True)
class _Timing:
    epoch: float
    per_image: dict[int, float]
    """Decoding, by beam width."""
    weights: int


@dataclass
class Estimator:
    """Each piece of work is counted for the first row that needs it."""

    models: Models
    transient: float = 0.0
    """The most bytes that one run needs only while it trains."""
    _counted: set[Any] = field(default_factory=set)
    _samples: dict[str, Sample] = field(default_factory=dict)
    _timings: dict[str, _Timing] = field(default_factory=dict)

    def features(self, plan: Plan, split: Split, total: Estimate) -> None:
        lacking = plan.sources.lacking(plan.dataset, plan.rows([split]))
        for source in plan.sources.stored.values() if lacking else []:
            for key, cost in self._sample(plan, source).costs.items():
                for shard in filter(lambda shard: self._is_new(key, shard), lacking.get(key, [])):
                    left = len(plan.dataset.manifest.images) - shard * SHARD_IMAGES
                    total.extracting += cost.seconds * min(left, SHARD_IMAGES)
                    total.size += cost.size * min(left, SHARD_IMAGES)

    def runs(self, plans: Sequence[Plan], split: Split, total: Estimate) -> None:
        """Phases are taken to run to their epoch caps."""
        store, captions = plans[0].store, ensemble_key(plans, split)
        decode = (
            self._is_new(captions) and not document_path(store, "predictions", captions).exists()
        )
        for plan in plans:
            settings = plan.spec.settings
            for name, key in plan.checkpoints.items():
                if self._is_new(key) and not document_path(store, "checkpoints", key).exists():
                    timing, phase = self._timing(plan, name), settings.phases[name]
                    images = 0 if phase.pretraining else len(plan.val_rows)
                    epoch = timing.epoch + images * timing.per_image[phase.val_beam]
                    total.training += epoch * (
                        phase.epochs - finished_epochs(resume_path(store, key))
                    )
                    total.size += timing.weights
                    self.transient = max(self.transient, _RESUME_COPIES * timing.weights)
            if decode:
                each = self._timing(plan, settings.stage).per_image[settings.decode.beam]
                total.training += each * len(plan.dataset.rows(split))

    def _is_new(self, *work: Any) -> bool:
        new = work not in self._counted
        self._counted.add(work)
        return new

    def _sample(self, plan: Plan, source: Source) -> Sample:
        dataset, rows = plan.dataset, range(min(SAMPLE_IMAGES, len(plan.train_rows)))
        if (key := f"{source.key(dataset)} {source.name}") not in self._samples:
            if source.lacking(dataset, range(len(dataset.manifest.images))):
                self._samples[key] = source.sample(dataset, rows)
            else:
                self._samples[key] = Sample(list(map(source.reader(dataset, rows), rows)), {})
        return self._samples[key]

    def _timing(self, plan: Plan, name: str) -> _Timing:
        """Runs that differ only in seed, rate or number of epochs share one."""
        settings = plan.spec.settings
        phase = settings.phases[name]
        shape = [plan.code, settings.model, plan.sources.identities(), len(plan.train_rows), name]
        shape += [phase.keyed("lr", "epochs"), settings.vocabulary.keyed(), settings.decode.keyed()]
        if (key := digest(shape)) not in self._timings:
            self._timings[key] = self._time(plan, name)
        return self._timings[key]

    def _time(self, plan: Plan, name: str) -> _Timing:
        samples = {n: self._sample(plan, source) for n, source in plan.sources.stored.items()}
        readers: dict[str, Any] = {n: partial(_cycled, s.arrays) for n, s in samples.items()}
        if vit := plan.sources.trained_vit:
            readers["pixels"] = Photos(plan.dataset.photos, vit.resolution)
        job = PhaseJob(plan, name, self.models, InputReader(readers))
        job.phase = job.phase.model_copy(update={"lr": 1e-12})  # any rate takes as long
        # An untrained model never ends a caption. A trained one ends most by this length.
        lengths = [len(text.split()) + 1 for texts in job.text.references for text in texts]
        job.text = replace(
            job.text, max_words=min(job.text.max_words, int(np.quantile(lengths, 0.9)))
        )
        model, per_image = job.model(pretrained=False), {}
        epoch = job.trainer(model).time_epoch(TIMED_STEPS)
        rows = plan.val_rows[: job.settings.decode.batch_images]
        for beam in {job.phase.val_beam, job.settings.decode.beam}:
            start = time.perf_counter()
            job.cider(model, rows, beam)
            per_image[beam] = (time.perf_counter() - start) / len(rows)
        return _Timing(epoch, per_image, sum(w.nbytes for w in model.state_dict().values()))


def _cycled(arrays: list[NDArray[Any]], row: int) -> NDArray[Any]:
    return arrays[row % len(arrays)]
