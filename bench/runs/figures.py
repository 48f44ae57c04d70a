"""Looking inside a trained run, for one photo at a time."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from bench.data.images import open_image, square_pixels, thumbnail
from bench.data.manifest import Dataset
from bench.decoding.captioning import caption_batch
from bench.device import default_device
from bench.errors import UserError
from bench.features.vit import PatchEncoder, Vit
from bench.layers import Inputs
from bench.runs.pictures import Fusion, PhotoFigures, side
from bench.runs.trained import TrainedRun


class Inspection:
    def __init__(self, trained: TrainedRun, point: tuple[float, float] | None = None) -> None:
        """`point` picks the encoder's patch, as fractions from the left and the top. The default
        is the patch that the caption's words attend to most."""
        self.trained, self.model, self.point = trained, trained.model, point
        self.settings, self.device = trained.run.settings, default_device()
        self.fuses = hasattr(self.model, "fusion_maps") and "regions" in trained.sources.stored
        self.sources = trained.sources.with_boxes() if self.fuses else trained.sources

    def of_photos(self, files: Sequence[Path]) -> Iterator[PhotoFigures]:
        for file in files:
            open_image(file)  # a bad file is named before the networks load
        for file in files:
            (inputs,) = self.sources.from_photos([file], self.device)
            if (figures := self._figures(file.name, file, inputs)).is_empty:
                raise UserError(f"This run of {self.trained.run.model} has no maps to draw.")
            yield figures

    def of_rows(self, dataset: Dataset, rows: Sequence[int]) -> Iterator[PhotoFigures]:
        batches = self.sources.reader(dataset, rows).batches([[row] for row in rows], self.device)
        for row, inputs in zip(rows, batches, strict=True):
            file = dataset.files[row] if dataset.files else None
            yield self._figures(dataset.manifest.images[row].id, file, inputs)

    @torch.no_grad()
    def _figures(self, image: str, file: Path | None, inputs: Inputs) -> PhotoFigures:
        vocabulary, max_words = self.trained.vocabulary, self.settings.vocabulary.max_words
        (text,) = caption_batch(
            [self.model], [inputs], vocabulary, self.settings.decode.beam, max_words
        )
        found = PhotoFigures(image=image, photo=thumbnail(file, True) if file else "", caption=text)
        words = torch.tensor([[vocabulary.encode(text, max_words)]], device=self.device)
        if (maps := self.model.attention_maps(inputs, words)) is not None:
            found.words = list(zip(text.split(), _rounded(maps), strict=False))  # END has no word
            found.patch = self._patch(maps)
            if file and self._encoder and self.settings.vit:
                pixels = torch.from_numpy(square_pixels(file, self.settings.vit.resolution))
                layers = self._encoder.self_attention(pixels[None].to(self.device), found.patch)
                found.layers = {layer: _rounded(heads) for layer, heads in layers.items()}
        if self.fuses:
            boxes, real = inputs["boxes"]
            found.boxes = [
                (a, b, c, d) for a, b, c, d in boxes[real].double().round(decimals=3).tolist()
            ]
            fused = self.model.fusion_maps(inputs)  # type: ignore[operator]
            found.fusion = [Fusion(threshold=t, partners=p[0].tolist()) for t, p in fused.items()]
        return found

    def _patch(self, maps: Tensor) -> int:
        if self.point is None:
            return int(maps.sum(0).argmax())
        size = side(maps.shape[1])
        column, row = (min(size - 1, int(fraction * size)) for fraction in self.point)
        return row * size + column

    @cached_property
    def _encoder(self) -> PatchEncoder | None:
        """The model's own, or the frozen one that its cached tokens came from."""
        if "patches" in self.sources.stored and self.settings.vit:
            return Vit(self.settings.vit).frozen(self.device)
        return next((m for m in self.model.modules() if isinstance(m, PatchEncoder)), None)


def _rounded(maps: Tensor) -> list[list[float]]:
    if side(maps.shape[1]) ** 2 != maps.shape[1]:
        raise UserError(f"A map of {maps.shape[1]} cells is not square, so it cannot be drawn.")
    return [[float(f"{weight:.3g}") for weight in row] for row in maps.tolist()]
