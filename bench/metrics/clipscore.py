"""CLIPScore and RefCLIPScore (Hessel et al., 2021). A workspace opts in by deriving a class."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from bench.data.images import open_image
from bench.errors import UserError
from bench.features.hub import CONFIG, load_pretrained, model_checksum, model_folder
from bench.metrics.registry import Array, Metric, References
from bench.progress import progress_bar
from bench.store.files import read_json
from bench.store.keys import digest
from bench.store.revisions import edits
from bench.workspace.plugins import plugin_name

PREFIX = "A photo depicts "
WEIGHT = 2.5
_REVISION = 1
_BATCH = 16


class ClipScore(Metric):
    """The cosine between a photo and its caption, and its harmonic mean with the best reference's.

    The two columns are named after the derived class, the second with "Ref" in front.
    """

    model: ClassVar[str] = "openai/clip-vit-base-patch32"
    """A hub id, or a folder, of a model that embeds photos and text in one space."""
    is_base = True
    needs_photos = True
    takes_raw_captions = True
    lower_bound = 0.0
    upper_bound = 100 * WEIGHT

    def __init_subclass__(cls) -> None:
        name = plugin_name(cls)
        cls.columns = (name, f"Ref{name}")
        cls.signature = f"{name}:{cls.model}"

    def __init__(self, settings: None = None) -> None:
        # Every row of a table has the same photos and references, so each is embedded once.
        self._photos: dict[Path, Array] = {}
        self._texts: dict[str, Array] = {}

    def check(self) -> None:
        kind = read_json(self._folder / CONFIG).get("model_type")
        if kind != "clip" and "clip" in self.columns[0].lower():
            raise UserError(
                f"{self.model} is no CLIP but a {kind}, so its score must not be called "
                f"{self.columns[0]}. Give the class another name."
            )

    def key(self, official_key: str) -> str:
        return digest(
            super().key(official_key), _REVISION, model_checksum(self._folder), *edits(__name__)
        )

    def per_image(  # type: ignore[override]
        self, candidates: Sequence[str], references: References, photos: Sequence[Path]
    ) -> list[tuple[float, float]]:
        self.check()
        texts = [*candidates, *(text for of_image in references for text in of_image)]
        self._embed_new(photos, self._photos, self._photo_features, "photo")
        self._embed_new(sorted(texts, key=len), self._texts, self._text_features, "text")

        scores = []
        for candidate, of_image, photo in zip(candidates, references, photos, strict=True):
            caption = self._texts[candidate]
            with_photo = WEIGHT * max(0.0, float(caption @ self._photos[photo]))
            with_reference = max(0.0, *(float(caption @ self._texts[text]) for text in of_image))
            total = with_photo + with_reference
            harmonic_mean = 2 * with_photo * with_reference / total if total else 0.0
            scores.append((with_photo, harmonic_mean))
        return scores

    def _embed_new(
        self, items: Sequence[Any], known: dict[Any, Array], embed: Callable[..., Any], unit: str
    ) -> None:
        """Add the unit vectors of the items that `known` lacks."""
        import torch

        new = [item for item in dict.fromkeys(items) if item not in known]
        with progress_bar(self.columns[0], len(new), unit) as bar, torch.inference_mode():
            for start in range(0, len(new), _BATCH):
                batch = new[start : start + _BATCH]
                vectors = embed(batch).pooler_output.double().cpu().numpy()
                vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
                known.update(zip(batch, vectors, strict=True))
                bar.update(len(batch))

    def _photo_features(self, photos: Sequence[Path]) -> Any:
        given = self._processor(images=list(map(open_image, photos)), return_tensors="pt")
        return self._network.get_image_features(**given.to(self._network.device))

    def _text_features(self, texts: Sequence[str]) -> Any:
        config = self._network.config
        given = self._processor(
            text=[PREFIX + text for text in texts],
            # CLIP reads its end token. Others read the last place, so their padding must be whole.
            padding="longest" if config.model_type == "clip" else "max_length",
            max_length=config.text_config.max_position_embeddings,
            truncation=True,
            return_tensors="pt",
        )
        return self._network.get_text_features(**given.to(self._network.device))

    @cached_property
    def _folder(self) -> Path:
        return model_folder(self.model)

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoProcessor

        try:
            return AutoProcessor.from_pretrained(self._folder, trust_remote_code=False)
        except (OSError, ValueError, ImportError) as error:
            raise UserError(f"Cannot load the processor of {self.model}: {error!s:.300}") from error

    @cached_property
    def _network(self) -> Any:
        """It computes in float32 on any device, so that a score does not depend on the machine."""
        import torch
        from transformers import AutoModel

        network, missing = load_pretrained(
            AutoModel, self._folder, self.model, dtype=torch.float32, trust_remote_code=False
        )
        if missing or not hasattr(network, "get_text_features"):
            raise UserError(f"{self.model} is no whole model that embeds both photos and text.")
        return network.to("cuda" if torch.cuda.is_available() else "cpu")
