"""A default may change, and no stored run changes its key or its meaning."""

import json

import pytest

from bench.config.originals import ORIGINALS
from bench.config.schema import Section
from bench.config.settings import RunSettings, ScstPhase, VocabularySettings, XePhase
from bench.experiment.study import CaptionerSettings, SearchSettings
from bench.layers.registry import recipe_settings, settings_of_run
from bench.store.keys import digest
from bench.store.records import RunRecord, document_path, find_run
from tests.helpers.tiny import MODELS

AS_RELEASED = "8c0ef611dfeee4e0"
"""Of every original but those in `SINCE`, to which a new setting's name is added."""
SINCE = {
    "RunSettings": {"start_from"},
    "VocabularySettings": {"tokenizer"},
    "VitSettings": {"random"},
    "Phase": {
        *("patience_after_decay", "encoder_lr", "frozen_epochs", "augment", "weight_decay"),
        *("schedule", "losses"),
    },
    "ScstPhase": {"reward", "reward_end"},
    "DecodeSettings": {
        *("length_penalty", "no_repeat_ngram", "min_words", "max_words", "temperature", "top_p"),
        "seed",
    },
}


def keyed_classes():
    pending = [RunSettings, XePhase, ScstPhase, CaptionerSettings, SearchSettings]
    pending += [type(recipe_settings(entry)[1]) for entry in MODELS.entries.values()]
    for field in RunSettings.model_fields.values():
        kinds = getattr(field.annotation, "__args__", [field.annotation])
        pending += [each for each in kinds if isinstance(each, type) and issubclass(each, Section)]
    return pending


@pytest.mark.parametrize("section", keyed_classes(), ids=lambda section: section.__name__)
def test_every_optional_setting_has_an_original(section):
    optional = {name for name, field in section.model_fields.items() if not field.is_required()}
    assert section.originals().keys() == optional, "Add it to bench/config/originals.py"


def test_no_original_changes():
    released = {
        owner: {name: value for name, value in values.items() if name not in SINCE.get(owner, ())}
        for owner, values in ORIGINALS.items()
    }
    assert digest(released) == AS_RELEASED


@pytest.fixture
def change_default(monkeypatch):
    """Gives a setting another default, as an edit of its class would."""
    rebuilt = []

    def change(section, name, default):
        monkeypatch.setattr(section.model_fields[name], "default", default)
        rebuilt.extend([section, RunSettings, RunRecord])
        for each in rebuilt:
            each.model_rebuild(force=True)

    yield change
    monkeypatch.undo()
    for each in rebuilt:
        each.model_rebuild(force=True)


def test_a_changed_default_gets_a_new_key_and_the_old_value_keeps_its_own(change_default):
    before = VocabularySettings().keyed()
    change_default(VocabularySettings, "max_words", 30)
    assert VocabularySettings().keyed() == {"max_words": 30}
    assert VocabularySettings(max_words=20).keyed() == before


def test_a_record_that_lacks_a_setting_has_its_original_and_stays_outdated_when_saved(
    resources, bench, change_default
):
    run = bench("train", "m2", "--set=stage=xe", "--json").json["run"]
    path = document_path(resources.store, "runs", run)
    record = json.loads(path.read_text())
    del record["settings"]["phases"]["xe"]["betas"]  # which m2.yaml sets
    del record["settings"]["phases"]["xe"]["label_smoothing"]
    del record["settings"]["model"]["position_rows"]
    path.write_text(json.dumps(record))

    entry = resources.models.entry("m2")
    change_default(XePhase, "label_smoothing", 0.1)
    change_default(type(recipe_settings(entry)[1]), "position_rows", 9)
    for _ in range(2):
        loaded = find_run(resources.store, run)
        assert loaded.settings.phases["xe"].label_smoothing == 0
        assert settings_of_run(entry, loaded.settings).position_rows == 0
        assert bench("runs", "--json").json[0]["outdated"] is True
        loaded.save(path)


def test_a_users_own_default_is_left_out_of_its_key_as_it_was():
    class Mine(VocabularySettings):
        width: int = 3
        max_words: int = 7

    assert Mine().keyed() == {}
    assert Mine(width=4, max_words=20, min_count=1).keyed() == {
        "width": 4,
        "max_words": 20,
        "min_count": 1,
    }
