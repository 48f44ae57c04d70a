"""Turning a checkpoint that another toolkit wrote into a run in the store."""

from pathlib import Path
from typing import Any

from bench.authors.files import Companions, find_weights, read_companions, read_weights
from bench.authors.keys import Keys, Theirs, keys_of, recognise
from bench.config.folding import nested, with_own_layout
from bench.config.overrides import short_name
from bench.config.schema import flatten, replaced, validated
from bench.config.settings import AUTHORS, AuthorsSettings, RunSettings
from bench.errors import UserError
from bench.experiment.execute.training import record_run
from bench.experiment.expand.settings import (
    Values,
    check_free,
    resolve,
    resolve_imported,
    setting_names,
)
from bench.experiment.resources import Resources
from bench.layers import Captioner, Context
from bench.layers.registry import build_model, model_settings, recipe_settings
from bench.store.chain import code_key
from bench.store.keys import digest, file_checksum
from bench.store.records import Checkpoint, RunSpec, once, weights_path
from bench.store.removal import claim
from bench.store.revisions import edits
from bench.store.store import Store
from bench.training.checkpoints import save_weights

_REVISION = 1
"""Raise it when the same files would give other weights."""
_PREFERENCES = ("vocabulary.max_words", "imported.max_regions")
"""The files suggest these, but the weights work with any value."""
_WITHOUT_TRACE = ("model.heads", "model.padded_regions", "model.extra_skip")
"""The tensors do not show these, so the user may give them."""


def import_weights(
    path: Path, vocabulary: Path | None, typed: Values, resources: Resources
) -> RunSpec:
    """Store a checkpoint's weights under our names, and return its run. No dataset is read."""
    file = find_weights(path)
    theirs = Theirs(read_weights(file))
    entry = resources.models.entry(recognise(theirs))
    keys = keys_of(entry.name)
    if keys.refusal:
        raise UserError(f"{file} is a checkpoint of {entry.name}. {keys.refusal}")
    companions = read_companions(file, vocabulary)

    sizes = keys.sizes(theirs)
    widths = {"regions": sizes.pop("width"), "boxes": 4}
    settings = _settings(entry.name, keys, sizes, companions, typed, resources)
    own_settings = model_settings(entry, settings.model)
    words = companions.numbering.vocabulary.words
    model = build_model(entry, own_settings, Context(len(words), widths))
    companions.numbering.load(model, keys, theirs)

    checksum = file_checksum(file)
    architecture = [entry.name, own_settings.canonical().keyed(), settings.vocabulary.max_words]
    code = edits(__name__, f"bench.zoo.{entry.name}_keys")
    key = digest(AUTHORS, _REVISION, checksum, words, architecture, *code)
    checkpoint = Checkpoint(
        phase=AUTHORS,
        vocabulary=words,
        widths=widths,
        sources={name: {} for name in own_settings.inputs()},
        history=[],
        selected_epoch=0,
        seconds=0.0,
        environment={},
    )
    once(
        resources.store, "checkpoints", key, lambda: _saved(model, checkpoint, key, resources.store)
    )

    origin = AuthorsSettings(
        checkpoint=key, file=file.name, checksum=checksum, notes=tuple(keys.notes)
    )
    update = {"authors": origin, "stage": AUTHORS, "phases": {}, "detector": None}
    settings = replaced(settings, **update, model=own_settings.model_dump(mode="json"))

    # It has no captions yet. Once it is given data and features, it is named as any run is.
    run = RunSpec(
        id=digest(AUTHORS, settings.keyed()),
        model=entry.name,
        profile=resources.workspace.profile_name,
        settings=settings,
        departures=resolve_imported(entry.name, settings, resources).departures,
        code=code_key(entry),
        revisions={},
        data=digest("no data"),
        checkpoints={AUTHORS: key},
        predictions={},
        scores={},
    )
    claim(resources.workspace, run.id)
    record_run(run, resources.store, "finished")
    return run


def _saved(model: Captioner[Any], checkpoint: Checkpoint, key: str, store: Store) -> Checkpoint:
    save_weights(model, weights_path(store, key))
    return checkpoint


def _settings(
    model: str,
    keys: Keys,
    sizes: dict[str, Any],
    companions: Companions,
    typed: Values,
    resources: Resources,
) -> RunSettings:
    """Return the recipe, with the profile's data, what the files say, and what the user typed."""
    entry = resources.models.entry(model)
    recipe = recipe_settings(entry)[0].model_dump(mode="json")

    # The profile's feature files are left out: other features of the same width would go unnoticed.
    in_profile = resolve(model, resources).settings.model_dump(include={"data", "score"})
    found = flatten(in_profile) | {"data.train_images": None}
    found |= {"vocabulary.max_words": keys.max_words, "imported.max_regions": keys.max_regions}
    from_files = flatten({"model": sizes}) | companions.settings(model)

    given = setting_names(entry).expand(typed)
    for name, value in given.items():
        if name in _PREFERENCES:
            continue
        if from_files.get(name, value) != value:
            raise UserError(f"The files have {short_name(name)}={from_files[name]}, not {value}.")
        if name not in (*_WITHOUT_TRACE, *from_files):
            check_free(name)

    values = found | from_files | with_own_layout(given)
    if keys.pads_regions:
        values.setdefault("model.padded_regions", values["imported.max_regions"])
    if sizes["decoder_dim"] in keys.heads_by_width:
        values.setdefault("model.heads", keys.heads_by_width[sizes["decoder_dim"]])
    if "heads" in recipe["model"] and "model.heads" not in values:
        # The number of heads leaves no trace in the tensors, and a wrong one raises no error.
        raise UserError(
            "The files do not say how many heads it has. Give --set heads=N. "
            f"The published {model} has {recipe['model']['heads']}."
        )
    return validated(RunSettings, nested(recipe, values), f"Settings of {model}")
