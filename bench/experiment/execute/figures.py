"""Looking inside a trained run, for one photo at a time."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.config.schema import replaced
from bench.data.images import open_image, square_pixels, thumbnail
from bench.data.manifest import Dataset
from bench.data.vocabulary import END
from bench.errors import UserError
from bench.experiment.execute.captions import TrainedRun
from bench.experiment.pictures import Figures, Fusion, PhotoFigures, side
from bench.experiment.resources import Resources
from bench.experiment.values import Captioning
from bench.features.patch_encoder import PatchEncoder
from bench.launch.device import default_device
from bench.layers import Inputs
from bench.store.records import document_path

PHOTOS_IN_A_STUDY = 2


def store_figures(captioning: Captioning, resources: Resources) -> None:
    """Store the first run's maps for the split's first images, or the reason why it has none."""
    path = document_path(resources.store, "figures", captioning.figures_key(resources.store))
    if path.exists() and not Figures.load(path).missing:
        return
    run = captioning.runs[0]
    dataset = resources.dataset(run.settings.data)
    rows = dataset.rows(captioning.split)[:PHOTOS_IN_A_STUDY]
    try:
        inspection = Inspection(TrainedRun(run, resources.models, resources.store))
        drawn = inspection.of_rows(dataset, rows)
        figures = Figures(photos=[each for each in drawn if not each.is_empty])
    except UserError as error:  # such as imported features that come without boxes
        figures = Figures(missing=str(error))
    figures.save(path)


class Inspection:
    def __init__(self, trained: TrainedRun, point: tuple[float, float] | None = None) -> None:
        """`point` picks the encoder's patch, as fractions from the left and the top.

        The default is the patch that the caption's words attend to most.
        """
        self.trained = trained
        self.point = point
        self.model = trained.model
        self.settings = trained.run.settings
        self.device = default_device()
        self.fuses = hasattr(self.model, "fusion_maps") and "regions" in trained.sources.stored
        self.sources = trained.sources.with_boxes() if self.fuses else trained.sources

    def of_photos(self, files: Sequence[Path]) -> Iterator[PhotoFigures]:
        """Yield the figures of photos that belong to no dataset."""
        for file in files:
            open_image(file)  # so that a bad file is named before the networks load
        for row, file in enumerate(files):
            (inputs,) = self.sources.from_photos([file], self.device)
            figures = self._figures(file.name, row, file, inputs)
            if figures.is_empty:
                raise UserError(f"This run of {self.trained.run.model} has no maps to draw.")
            yield replaced(figures, photo=thumbnail(file, True))

    def of_rows(self, dataset: Dataset, rows: Sequence[int]) -> Iterator[PhotoFigures]:
        """Yield the figures of a dataset's images."""
        batches = self.sources.reader(dataset, rows).batches([[row] for row in rows], self.device)
        for row, inputs in zip(rows, batches, strict=True):
            file = dataset.files[row] if dataset.files else None
            yield self._figures(dataset.manifest.images[row].id, row, file, inputs)

    @torch.no_grad()
    def _figures(self, image: str, row: int, file: Path | None, inputs: Inputs) -> PhotoFigures:
        (caption,) = self.trained.caption_inputs(inputs, [row])

        maps = self._attention(caption, file, inputs)
        if self.fuses:
            maps |= self._fusion(inputs)
        return PhotoFigures(image=image, caption=caption, **maps)

    def _attention(self, caption: str, file: Path | None, inputs: Inputs) -> dict[str, Any]:
        """Return CPTR's Figs. 2 and 3, or nothing for a model without attention maps."""
        words = self.trained.vocabulary.encode(caption, self.settings.vocabulary.max_words)
        captions = torch.tensor([[words]], device=self.device)  # [1 image, 1 caption, words]
        maps = self.model.attention_maps(inputs, captions)
        if maps is None:
            return {}

        patch = self._patch(maps)
        layers = {}
        if file and self._encoder and self.sources.vit:
            pixels = torch.from_numpy(square_pixels(file, self.sources.vit.resolution))
            by_layer = self._encoder.self_attention(pixels[None].to(self.device), patch)
            layers = {layer: _rounded(heads) for layer, heads in by_layer.items()}

        # There is one map more than there are words: that of the end token.
        texts = [self.trained.vocabulary.decode([word]) for word in words if word != END]
        by_word = list(zip(texts, _rounded(maps), strict=False))
        return {"words": by_word, "patch": patch, "layers": layers}

    def _fusion(self, inputs: Inputs) -> dict[str, Any]:
        """Return the regions' boxes, and the region that each cell fuses with at each threshold."""
        boxes, is_real = inputs["boxes"]
        fusion = []
        for threshold, partners in self.model.fusion_maps(inputs).items():  # type: ignore[operator]
            fusion.append(Fusion(threshold=threshold, partners=partners[0].tolist()))
        return {"boxes": boxes[is_real].double().round(decimals=3).tolist(), "fusion": fusion}

    def _patch(self, maps: Tensor) -> int:
        if self.point is None:
            return int(maps.sum(0).argmax())
        size = side(maps.shape[1])
        column, row = (min(size - 1, int(fraction * size)) for fraction in self.point)
        return row * size + column

    @cached_property
    def _encoder(self) -> PatchEncoder | None:
        """The model's own ViT, or the frozen one that its stored patches came from."""
        if "patches" in self.sources.stored and self.sources.vit:
            return self.sources.vit.frozen(self.device)
        encoders = (part for part in self.model.modules() if isinstance(part, PatchEncoder))
        return next(encoders, None)


def _rounded(maps: Tensor) -> list[list[float]]:
    if side(maps.shape[1]) ** 2 != maps.shape[1]:
        raise UserError(f"A map of {maps.shape[1]} cells is not square, so it cannot be drawn.")
    return [[float(f"{weight:.3g}") for weight in row] for row in maps.tolist()]
