"""Captioning a split with someone's pretrained captioner, through transformers."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from bench.data.images import open_image
from bench.errors import BenchError, UserError
from bench.experiment.captioners import TASKS, has_chat_template, model_type, pretrained_key
from bench.experiment.execute.training import CHANGED
from bench.experiment.resources import Resources
from bench.experiment.study import CaptionerSettings
from bench.experiment.values import HubCaptioning
from bench.features.hub import commit_of, load_pretrained, model_folder
from bench.launch import ranks
from bench.launch.device import choose_precision, default_device
from bench.progress import progress_bar
from bench.store.files import read_json, write_json
from bench.store.keys import digest
from bench.store.records import Predictions, once

_ENCODER_DECODER = "vision-encoder-decoder"
_SAVE_EVERY = 8
"""Images. A stopped job goes on from the last of these stretches."""


def caption_with_pretrained(wanted: HubCaptioning, resources: Resources) -> None:
    """Store the captions that are asked for, unless the store has them."""
    dataset = resources.dataset(wanted.data)
    subject = (wanted.settings, dataset.key, wanted.split, wanted.precision)
    if pretrained_key(*subject, resources.store, [wanted.key]) != wanted.key:
        raise BenchError(CHANGED)
    rows = dataset.rows(wanted.split)
    photos = {dataset.ids[row]: dataset.photos[row] for row in rows}
    progress_file = resources.store.scratch("resume") / f"{wanted.key}.json"

    if ranks.leading():
        predict = partial(_predict, wanted, photos, progress_file)
        once(resources.store, "predictions", wanted.key, predict)
        progress_file.unlink(missing_ok=True)


def _predict(wanted: HubCaptioning, photos: dict[str, Path], progress_file: Path) -> Predictions:
    settings = wanted.settings
    precision = choose_precision(wanted.precision, default_device())
    captions: dict[str, str] = {}
    if progress_file.exists():
        precision, captions = read_json(progress_file)
    captioner = _Captioner(settings, torch.bfloat16 if precision == "bf16" else torch.float32)

    with progress_bar(settings.model, len(photos), "image", len(captions)) as bar:
        for image, photo in photos.items():
            if image not in captions:
                captions[image] = captioner.caption(photo)
                if len(captions) % _SAVE_EVERY == 0:
                    write_json(progress_file, [precision, captions])
                bar.update()

    prompt = digest(settings.prompt)[:8]
    return Predictions(
        captions=captions,
        decoding=f"pretrained:{Path(settings.model).name}|beam:{settings.beam}|prompt:{prompt}",
        diagnostics={},
        precision=precision,
        captioner=settings.model_dump()
        | {"generation": captioner.generation, "commit": commit_of(model_folder(settings.model))},
    )


class _Captioner:
    """It takes one photo at a time, so that no caption depends on another's padding."""

    def __init__(self, settings: CaptionerSettings, dtype: torch.dtype) -> None:
        from transformers import (
            AutoImageProcessor,
            AutoModelForImageTextToText,
            AutoProcessor,
            AutoTokenizer,
        )
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        folder = model_folder(settings.model)
        self._kind = model_type(folder)
        self._processor: Any
        try:
            if self._kind == _ENCODER_DECODER:  # it has no processor that joins these two
                self._photos = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
                self._processor = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            else:
                self._processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
                self._photos = self._processor.image_processor
            model, missing = load_pretrained(
                AutoModelForImageTextToText,
                folder,
                settings.model,
                dtype=dtype,
                trust_remote_code=False,
            )
        except (ValueError, OSError, ImportError, AttributeError) as error:
            raise UserError(
                f"{settings.model} is no captioner that loads: {error!s:.300}"
            ) from error
        if missing:
            raise UserError(f"{settings.model} lacks some of its weights.")
        _set_options(self._photos, settings.processor)

        self._model = model.to(default_device())
        self._prompt = settings.prompt
        self._is_chat = has_chat_template(folder)
        self._is_instructed = self._is_chat or self._kind in TASKS or "<image>" in str(self._prompt)
        self._options = {
            "do_sample": False,
            "num_beams": settings.beam,
            "max_new_tokens": settings.max_tokens,
        }
        self.generation = model.generation_config.to_diff_dict() | self._options
        """All that `generate` goes by, with the model's own defaults."""

    @torch.inference_mode()
    def caption(self, photo: Path) -> str:
        given = self._inputs(open_image(photo)).to(self._model.device, self._model.dtype)
        tokens: list[int] = self._model.generate(**given, **self._options)[0].tolist()

        # An instruction is no part of the caption. A plain captioner's prompt is how it begins.
        if self._is_instructed:
            instruction = given["input_ids"][0].tolist()
            if tokens[: len(instruction)] == instruction:
                tokens = tokens[len(instruction) :]
        return " ".join(self._processor.decode(tokens, skip_special_tokens=True).split())

    def _inputs(self, image: Image.Image) -> Any:
        """Return what `generate` takes. transformers' pipeline needs a prompt and a processor."""
        prompt = self._prompt
        if self._is_chat:
            content = [{"type": "image", "image": image}, {"type": "text", "text": prompt}]
            return self._processor.apply_chat_template(
                [{"role": "user", "content": content}],
                add_generation_prompt=True,
                tokenize=True,  # only then is a template's own start token not added again
                return_dict=True,
                return_tensors="pt",
            )

        if self._kind == _ENCODER_DECODER:
            given = self._photos(image, return_tensors="pt")
            if prompt:
                start = self._model.generation_config.decoder_start_token_id
                words = self._processor.encode(prompt, add_special_tokens=False)
                given["decoder_input_ids"] = torch.tensor([[start, *words]])
            return given

        given = self._processor(images=image, text=prompt, return_tensors="pt")
        if prompt and self._kind == "git":  # its tokenizer closes the prompt with the end token
            for name in given.keys() & {"input_ids", "attention_mask", "token_type_ids"}:
                given[name] = given[name][:, :-1]
        return given


def _set_options(image_processor: Any, options: dict[str, Any]) -> None:
    """transformers would ignore a misspelt option, and the row would still list it."""
    for name, value in options.items():
        if not hasattr(image_processor, name):
            raise UserError(f"{type(image_processor).__name__} has no option {name!r}.")
        setattr(image_processor, name, value)
