"""Scoring and comparing systems given as files, runs or mappings. Nothing here imports torch."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.config.settings import SpiceSettings, Split
from bench.config.workspace import Workspace
from bench.data.listing import image_id
from bench.data.manifest import Manifest
from bench.data.prepare import manifest_path
from bench.errors import UserError, first_few
from bench.runs.records import Predictions, Run, document_path, find_run
from bench.scoring.files import (
    read_predictions,
    read_references,
    select_references,
    unique_predictions,
)
from bench.scoring.metrics import Scorer
from bench.scoring.scores import Scores

Captions = str | os.PathLike[str] | Mapping[Any, str]
"""A predictions file, a run's id, or captions by image id."""
System = Captions | Sequence[Captions]
"""Several are the seeds of one system."""
References = str | os.PathLike[str] | Mapping[Any, Sequence[str]]


@dataclass(frozen=True)
class _Seed:
    captions: dict[str, str]
    decoding: str | None = None
    run: Run | None = None


@dataclass(frozen=True)
class Scoring:
    """What all the systems of one call are scored against."""

    references: References | None
    max_refs: int | None
    split: Split
    spice: SpiceSettings | None
    workspace: Path | None = None

    def score(self, *systems: System) -> list[list[Scores]]:
        """Each seed of each system, with one METEOR and the references tokenized once."""
        if self.max_refs is not None and self.max_refs < 1:
            raise UserError("max_refs must be 1 or more.")
        groups = [self._seeds(system) for system in systems]
        seeds = [seed for group in groups for seed in group]
        images = sorted(seeds[0].captions)
        for seed in seeds:
            if odd := sorted(set(images) ^ set(seed.captions)):
                raise UserError(
                    f"The predictions must cover the same images, but {len(odd):,} are in only "
                    f"some: {first_few(odd)}."
                )
        with closing(Scorer(self.spice)) as scorer:
            references = self._references(images, [seed.run for seed in seeds if seed.run])

            def score(seed: _Seed) -> Scores:
                captions = [seed.captions[image] for image in images]
                scores = scorer.score(images, captions, references, seed.decoding)
                if scorer.spice:
                    return scores.joined(scorer.spice.score(images, captions, references))
                return scores

            return [[score(seed) for seed in group] for group in groups]

    def _seeds(self, system: System) -> list[_Seed]:
        given = [system] if isinstance(system, str | os.PathLike | Mapping) else list(system)
        seeds = [self._seed(captions) for captions in given]
        if not seeds:
            raise UserError("A system needs at least one set of predictions.")
        if any(a.captions == b.captions for i, a in enumerate(seeds) for b in seeds[:i]):
            raise UserError("Two seeds of one system have the same captions. Give each seed once.")
        return seeds

    def _seed(self, captions: Captions) -> _Seed:
        if isinstance(captions, Mapping):
            if not all(isinstance(text, str) for text in captions.values()):
                raise UserError("Each prediction must be one string.")
            pairs = [(name, [text]) for name, text in captions.items()]
            return _Seed(unique_predictions(pairs, "The mapping"))
        if not isinstance(captions, str) or os.path.exists(captions) or not captions.isalnum():
            return _Seed(read_predictions(Path(captions)))
        store = Workspace.open(root=self.workspace).store
        run = find_run(store, captions)
        path = document_path(store, "predictions", run.predictions.get(self.split, ""))
        if not path.exists():
            raise UserError(
                f"Run {run.id} has no {self.split} captions yet. "
                f"Make them with `bench evaluate {run.id} --split {self.split}`."
            )
        predictions = Predictions.load(path)
        return _Seed(predictions.captions, predictions.decoding, run)

    def _references(self, images: list[str], runs: list[Run]) -> list[list[str]]:
        if isinstance(self.references, Mapping):
            known: dict[str, list[str]] = {}
            for name, texts in self.references.items():
                known.setdefault(image_id(name), []).extend(
                    [texts] if isinstance(texts, str) else texts
                )
            return select_references(images, known, self.max_refs)
        if self.references is not None:
            return select_references(images, read_references(Path(self.references)), self.max_refs)
        if len({(run.data, self.max_refs or run.settings.score.max_refs) for run in runs}) != 1:
            raise UserError("Name the references with --refs: there is no one run's to use.")
        store = Workspace.open(root=self.workspace).store
        manifest = Manifest.load(manifest_path(store, runs[0].data))
        own = {image.id: image.references for image in manifest.images if image.split == self.split}
        max_refs = self.max_refs or runs[0].settings.score.max_refs
        return select_references(images, own, max_refs, tokenized=True)
