"""A pretrained captioner as a row: its settings, its key, and what a reader must know of it."""

import json

from bench.config.settings import Split
from bench.experiment.results import ResultRow
from bench.experiment.study import CaptionerSettings, Row
from bench.store.hub import model_checksum, model_folder
from bench.store.keys import digest

DEFAULT_INSTRUCTION = "Write a short caption for this photo, in one sentence."
_REVISION = 1


def captioner_settings(row: Row) -> CaptionerSettings:
    """Return a row's complete settings. This downloads the model, if it is not cached."""
    given = row.captioner
    settings = (
        given if isinstance(given, CaptionerSettings) else CaptionerSettings(model=str(given))
    )
    if settings.prompt is None and takes_instructions(settings):
        return settings.model_copy(update={"prompt": DEFAULT_INSTRUCTION})
    return settings


def takes_instructions(settings: CaptionerSettings) -> bool:
    return any(model_folder(settings.model).glob("chat_template.*"))


def pretrained_key(settings: CaptionerSettings, data: str, split: Split) -> str:
    """Return the key of a captioner's captions. Where its files lie is no part of it."""
    weights = model_checksum(model_folder(settings.model))
    return digest("pretrained", _REVISION, weights, settings.keyed("model"), data, split)


def pretrained_row(row: Row) -> ResultRow:
    """Return its line of the table. It is one very system, so it has no seeds."""
    settings = captioner_settings(row)
    prompt = f"the prompt “{settings.prompt}”" if settings.prompt else "no prompt"
    options = "".join(f", {name} = {json.dumps(v)}" for name, v in settings.processor.items())
    notes = [
        f"{settings.model} was trained elsewhere, and may have seen these images and references.",
        f"It decodes with {prompt}, a beam of {settings.beam} and at most {settings.max_tokens} "
        f"tokens{options}.",
    ]
    return ResultRow(
        label=row.label or settings.model,
        id=row.id,
        group=row.group,
        captioner=settings.model,
        baseline=row.baseline,
        fixed=True,
        seeds=1,
        departures=notes,
        notes=notes,
    )
