"""A pretrained captioner as a row: its complete settings, its key, and its departures."""

from collections.abc import Collection
from pathlib import Path

from bench.config.schema import replaced
from bench.config.settings import PrecisionSetting, Split
from bench.departures import Decoding, Departure, Remark
from bench.experiment.study import CaptionerSettings, Row
from bench.features.hub import CONFIG, commit_of, model_checksum, model_folder
from bench.store.chain import key_in_precision
from bench.store.files import read_json
from bench.store.keys import digest
from bench.store.revisions import edits
from bench.store.store import Store

DEFAULT_INSTRUCTION = "Write a short caption for this photo, in one sentence."
TASKS = {"paligemma": "caption en", "instructblip": DEFAULT_INSTRUCTION}
"""The default prompt of each kind of model that takes an instruction, but no chat."""
_REVISION = 2


def captioner_settings(row: Row) -> CaptionerSettings:
    """Return a row's complete settings. This downloads the model, if it is not cached."""
    given = row.captioner
    settings = (
        given if isinstance(given, CaptionerSettings) else CaptionerSettings(model=str(given))
    )
    if settings.prompt is not None:
        return settings
    folder = model_folder(settings.model)
    prompt = DEFAULT_INSTRUCTION if has_chat_template(folder) else TASKS.get(model_type(folder))
    return replaced(settings, prompt=prompt)


def has_chat_template(folder: Path) -> bool:
    config = folder / "processor_config.json"
    is_in_config = config.is_file() and read_json(config).get("chat_template")
    return any(folder.glob("chat_template.*")) or bool(is_in_config)


def model_type(folder: Path) -> str:
    return str(read_json(folder / CONFIG).get("model_type"))


def pretrained_key(
    settings: CaptionerSettings,
    data: str,
    split: Split,
    precision: PrecisionSetting,
    store: Store,
    planned: Collection[str] = (),
) -> str:
    """Return the key of a captioner's captions. Where its files lie is no part of it."""
    files = model_checksum(model_folder(settings.model))
    code = [_REVISION, *edits("bench.experiment.execute.pretrained")]
    key = digest("pretrained", code, files, settings.keyed("model"), data, split)
    return key_in_precision(store, "predictions", key, precision, planned)


def captioner_departures(settings: CaptionerSettings) -> list[Departure]:
    departures: list[Departure] = [
        Remark(kind="trained_elsewhere", subject=settings.model),
        Decoding(**settings.model_dump(exclude={"model"})),
    ]
    commit = commit_of(model_folder(settings.model))
    if commit:
        departures.append(Remark(kind="hub_commit", subject=commit))
    return departures
