"""Models at their published sizes, on real captions and made-up features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.config.settings import RunSettings
from bench.data.manifest import Dataset
from bench.data.vocabulary import Vocabulary
from bench.features.inputs import InputReader, Photos
from bench.features.vit import Vit
from bench.launch.device import default_device
from bench.layers import Captioner, Context, Inputs
from bench.layers.registry import build_model, recipe_settings
from bench.training.loop import Trainer
from bench.training.objectives import TrainingText, objective_for
from bench.workspace.models import Models

CELLS, REGIONS, WIDTH = 49, 50, 2048
_DISTINCT_IMAGES = 64


@dataclass
class Workload:
    name: str
    dataset: Dataset
    changes: dict[str, Any] = field(default_factory=dict)
    """To the recipe's top-level settings."""

    def __post_init__(self) -> None:
        self.entry = Models().entry(self.name)
        self.rows = self.dataset.captioned_rows("train")
        recipe, self.model_settings = recipe_settings(self.entry)
        self.settings: RunSettings = recipe.model_copy(update=self.changes)

    @cached_property
    def text(self) -> TrainingText:
        """The vocabulary is filled up, or cut down, to the size that the model has on COCO."""
        references = self.dataset.references(self.rows)
        size = self.entry.about.vocabulary
        words = Vocabulary.from_captions((c for texts in references for c in texts), 1).words
        vocabulary = Vocabulary([*words, *(f"<{n}>" for n in range(size))][:size])
        return TrainingText(references, vocabulary, self.settings.vocabulary.max_words)

    def cut_at(self, words: int) -> TrainingText:
        return replace(self.text, max_words=words)

    @cached_property
    def model(self) -> Captioner[Any]:
        torch.manual_seed(0)
        vit = Vit(self.settings.vit).build(pretrained=False) if self.settings.vit else None
        widths = {"patches": vit.width} if vit else {"grid": WIDTH, "regions": WIDTH}
        context = Context(len(self.text.vocabulary), widths, vit)
        return build_model(self.entry, self.model_settings, context).to(default_device())

    @cached_property
    def reader(self) -> InputReader:
        """Real photos, or features of which 72% of the cells fuse, as DETR's do at t = 0.6."""
        if self.settings.vit:
            photos = [self.dataset.photos[row] for row in self.rows]
            return InputReader({"pixels": Photos(photos, self.settings.vit.resolution)})
        rng = np.random.default_rng(0)
        grid, regions = (
            rng.standard_normal((_DISTINCT_IMAGES, count, WIDTH)).astype(np.float16)
            for count in (CELLS, REGIONS)
        )
        fused = round(0.72 * CELLS)
        grid[:, :fused] += 2 * regions[:, rng.integers(0, REGIONS, fused)]
        arrays = {
            "grid": lambda row: grid[row % _DISTINCT_IMAGES],
            "regions": lambda row: regions[row % _DISTINCT_IMAGES],
        }
        return InputReader({name: arrays[name] for name in self.model_settings.inputs()})

    def load(self, batches: Sequence[Sequence[int]]) -> Iterator[Inputs]:
        return self.reader.batches(batches, default_device())

    def trainer(self, phase_name: str, text: TrainingText | None = None) -> Trainer:
        """One that takes steps, and neither validates nor saves."""
        phase = self.settings.phases[phase_name]
        return Trainer(
            label=f"{self.name} {phase_name}",
            model=self.model,
            phase=phase,
            objective=objective_for(phase_name, phase, text or self.text),
            load=self.load,
            validate=lambda precision: 0.0,
            seed=0,
            resume_file=Path(),
            passes=self.settings,
        )
