"""Resolving a run's settings. `resolve` lists every place that they come from, in order."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from bench.config.folding import (
    DEFAULT,
    TYPED,
    Folded,
    Layer,
    Origin,
    fold,
    nested,
    values_of,
    with_own_layout,
)
from bench.config.overrides import Names, short_name, shown
from bench.config.params import Changes, WholeProfile
from bench.config.schema import diff, flatten, mapped_setting, replaced, validated
from bench.config.settings import PassSettings, RunSettings, role_of
from bench.departures import Changed, Departure, Remark
from bench.doubts import Doubt
from bench.errors import UserError, unknown
from bench.experiment.expand.departures import (
    feature_doubts,
    input_departures,
    model_departures,
    possible_inputs,
    used_settings,
)
from bench.experiment.resources import Resources
from bench.experiment.study import Study
from bench.layers.interface import ModelSettings
from bench.layers.registry import checked_settings, recipe_settings, settings_of_run
from bench.progress import note, warn
from bench.store.records import find_run
from bench.workspace.models import ModelEntry, Models

Values = Mapping[str, Any]
"""Settings by any of their names: short, dotted or nested."""

_USUAL_PHASES = {"xe", "scst"}


@dataclass(frozen=True)
class Resolved:
    """Complete and checked settings. With a dataset they become a `RunSpec`."""

    model: str
    settings: RunSettings
    model_settings: ModelSettings
    departures: list[Departure]
    folded: Mapping[str, Folded] = field(default_factory=dict, repr=False, compare=False)
    """Where the values came from."""
    recipe: Values = field(default_factory=dict, repr=False, compare=False)
    """The published values, by their dotted names."""

    @property
    def doubts(self) -> list[Doubt]:
        return feature_doubts(self.settings, self.model_settings)

    def dotted(self, name: str) -> str:
        """Return a setting's full name."""
        return Names(self.model, self.settings.flat()).dotted(name)

    def value(self, name: str) -> Any:
        """Return a setting's value as a table shows it."""
        dotted = self.dotted(name)
        values = self.settings.flat()
        whole = mapped_setting(dotted)
        if whole and whole != dotted:
            term, _, setting = dotted.removeprefix(f"{whole}.").partition(".")
            given = values[whole].get(term, 0.0)
            return (given if isinstance(given, dict) else {"weight": given}).get(
                setting or "weight"
            )
        if dotted.endswith(".encoder_lr") and values[dotted] is None:
            return values[dotted.replace(".encoder_lr", ".lr")]
        return values[dotted]

    def folded_for(self, name: str) -> Folded:
        return _folded_for(self.dotted(name), self.folded)

    def with_seed(self, seed: int) -> Self:
        return replace(self, settings=replaced(self.settings, seed=seed))

    def changes(self, instead: Values) -> list[Changed]:
        """Return what a paper would state and is not as the recipe has it, or `instead` does."""
        expected = {**self.recipe, **instead}
        changes = []
        for name, value in diff(
            used_settings(self.settings, self.model_settings), expected
        ).items():
            if role_of(name).is_in_papers:
                kind, place = _folded_for(name, self.folded).origin
                changes.append(
                    Changed(
                        name=short_name(name),
                        value=value,
                        recipe=expected[name],
                        origin=kind,
                        place=place,
                    )
                )
        return changes

    def explained(self) -> dict[str, Folded]:
        """Return every value that the run uses, with its origin."""
        explained = {}
        for name, value in used_settings(self.settings, self.model_settings).items():
            explained[name] = _folded_for(name, self.folded)._replace(value=value)
        return explained


def resolve(
    model: str,
    resources: Resources,
    *,
    given: Sequence[Layer] = (),
    typed: Values | None = None,
    scaled: bool = False,
) -> Resolved:
    """Return a model's settings in the workspace's profile.

    `given` has a study's layers, whose values the profile may replace with stand-ins, and any that
    are taken literally, as `typed` is. With `scaled`, the profile's `in_studies` applies too.
    """
    workspace = resources.workspace
    entry = resources.models.entry(model)
    recipe = recipe_settings(entry)[0].model_dump(mode="json")
    names = Names(model, recipe)
    given = [
        Layer(origin, names.expand(values))
        for origin, values in (*given, Layer(TYPED, typed or {}))
    ]
    of_study = [layer for layer in given if layer.origin.kind == "study"]
    literal = [layer for layer in given if layer.origin.kind != "study"]
    from_paper = values_of(fold(of_study))

    first, *variants = entry.lineage
    layers = [Layer(DEFAULT, flatten(recipe)), _recipe_layer(first, flatten(first.recipe), names)]
    layers += map(workspace.profile.data_layer, workspace.profile.lineage)
    # A variant takes all that the profile gives its ancestors, and its own values beat those.
    layers += _profile_layers(entry, first.name, recipe, scaled, resources)
    for variant in variants:
        layers.append(_recipe_layer(variant, variant.own_changes, names))
        layers += _profile_layers(entry, variant.name, recipe, scaled, resources)
    layers += of_study
    layers += _stand_in_layers(from_paper, workspace.profile, names)
    layers += _with_reset_layout(literal)

    folded = fold(layers)
    settings, own_settings = checked_settings(entry, nested(recipe, values_of(folded)))
    settings = _for_its_encoder(settings, own_settings)
    if settings.start_from:
        settings = replaced(settings, start_from=find_run(resources.store, settings.start_from).id)
    departures = model_departures(entry, settings) + input_departures(settings, own_settings)
    resolved = Resolved(model, settings, own_settings, departures, folded, flatten(recipe))
    return replace(resolved, departures=[*departures, *resolved.changes(from_paper)])


def _for_its_encoder(settings: RunSettings, model: ModelSettings) -> RunSettings:
    """Return the settings with what each phase says of the ViT as the trainer and the keys take it.

    There, an `encoder_lr` of None is the phase's own rate. A run that trains no ViT has none of it.
    """
    vit = settings.vit if "pixels" in possible_inputs(model) else None
    phases = {}
    for name, phase in settings.phases.items():
        if vit and not vit.frozen:
            rate = phase.encoder_lr or min(phase.lr, vit.bearable_lr(phase.objective))
            phases[name] = replaced(phase, encoder_lr=None if rate == phase.lr else rate)
        else:
            phases[name] = replaced(phase, encoder_lr=None, frozen_epochs=0, augment=())
    return replaced(settings, phases=phases)


def setting_names(entry: ModelEntry) -> Names:
    if Names not in entry.derived:
        settings, _ = recipe_settings(entry)
        entry.derived[Names] = Names(entry.name, settings.model_dump())
    names: Names = entry.derived[Names]
    return names


def _folded_for(name: str, folded: Mapping[str, Folded]) -> Folded:
    """Return how a setting was folded. A whole section may have been typed as one value."""
    while name not in folded and "." in name:
        name = name.rpartition(".")[0]
    return folded.get(name, Folded(None, DEFAULT, None))


def _recipe_layer(entry: ModelEntry, values: Values, names: Names) -> Layer:
    settings = {name: value for name, value in values.items() if name in names}
    return Layer(Origin("recipe", f"models/{entry.name}.yaml"), settings)


def _profile_layers(
    entry: ModelEntry, named: str, recipe: Values, scaled: bool, resources: Resources
) -> list[Layer]:
    """Return what the profile gives a model under one of the names of its lineage.

    What it gives all models and all baselines goes with the first of those names.
    """
    parts: dict[str, Changes] = {}
    for name, profile in resources.workspace.profile.lineage.items():
        parts[f"params.yaml: profiles.{name}"] = profile
        if scaled:
            parts[f"params.yaml: profiles.{name}.in_studies"] = profile.in_studies

    names = Names(entry.name, recipe)
    models = resources.models
    layers = []
    for place, changes in parts.items():
        by_key = {}
        try:
            if named == entry.lineage[0].name:
                by_key["set"] = names.expand(_for_its_sections(changes.set, recipe))
            if named == entry.lineage[0].name and entry.about.baseline:
                by_key["baselines"] = _for_a_baseline(changes.baselines, names, models)
            for key, own in changes.models.items():
                if named in [models.entry(name.strip()).name for name in key.split(",")]:
                    by_key[f"models.{key}"] = names.expand(own)
        except UserError as error:
            raise UserError(f"{place}: {error}") from error
        layers += [Layer(Origin("profile", f"{place}.{key}"), own) for key, own in by_key.items()]
    return layers


def _for_its_sections(values: Values, recipe: Values) -> dict[str, Any]:
    """Return what is set for all models, without the sections and phases that a recipe lacks."""
    absent = {name for name in recipe if recipe[name] is None} - set(PassSettings.model_fields)
    absent |= _USUAL_PHASES - recipe["phases"].keys()
    return {
        name: value for name, value in flatten(values).items() if name.split(".")[0] not in absent
    }


def _for_a_baseline(values: Values, names: Names, models: Models) -> dict[str, Any]:
    """Return those that it has. A name that no baseline has is misspelt, and is refused."""
    own: dict[str, Any] = {}
    baselines = [entry for entry in models.entries.values() if entry.about.baseline]
    for name, value in flatten(values).items():
        if name in names:
            own |= names.expand({name: value})
        elif not any(name in setting_names(entry) for entry in baselines):
            known = [each for entry in baselines for each in setting_names(entry)]
            raise unknown("setting of the baselines:", name, known)
    return own


def study_settings(study: Study, entry: ModelEntry) -> list[Layer]:
    """Return what a study sets for a model, or for the models that it extends."""
    names = setting_names(entry)
    layers = [Layer(study_origin(study, "set"), names.expand(study.set))]
    for place, each in enumerate(entry.lineage):
        own = {name for later in entry.lineage[place + 1 :] for name in later.own_changes}
        values = names.expand(study.models.get(each.name, {}))
        inherited = {name: value for name, value in values.items() if name not in own}
        layers.append(Layer(study_origin(study, "models", f".{each.name}"), inherited))
    return layers


def study_origin(study: Study, key: str, more: str = "") -> Origin:
    """Return the place of one of a study's top-level keys."""
    return Origin("study", f"{study.written_in.get(key, study.title)}: {key}{more}")


def _stand_in_layers(from_paper: Values, profile: WholeProfile, names: Names) -> list[Layer]:
    """Return the profile's replacements for those of a study's values that it cannot afford."""
    layers = []
    for owner, each in profile.lineage.items():
        values = {}
        for name, replacements in each.stand_ins.items():
            dotted = names.dotted(name) if name in names else ""
            for original, replacement in replacements.items():
                if dotted in from_paper and original == from_paper[dotted]:
                    values[dotted] = replacement
        layers.append(Layer(Origin("stand-in", f"params.yaml: profiles.{owner}.stand_ins"), values))
    return layers


def _with_reset_layout(literal: Sequence[Layer]) -> list[Layer]:
    """Return the layers, after one that resets the dataset's layout if they set `data.path`."""
    path = fold(literal).get("data.path")
    if path is None:
        return list(literal)
    return [Layer(path.origin, with_own_layout({"data.path": path.value})), *literal]


def note_overridden(runs: Iterable[Resolved], study: Study) -> None:
    """Say where a study gives all its rows another value than the profile asks for."""
    for_all_rows = {study_origin(study, "models", f".{name}") for name in study.models}
    for_all_rows.add(study_origin(study, "set"))
    for run in runs:
        for name, (value, origin, earlier) in run.folded.items():
            is_profiles = earlier is not None and earlier.origin.kind == "profile"
            if origin in for_all_rows and earlier and is_profiles and earlier.value != value:
                note(
                    f"{short_name(name)} is {shown(value)} ({origin.place}), and not "
                    f"{shown(earlier.value)} ({earlier.origin.place}). --set, or the profile's "
                    "stand_ins, would override the study."
                )


def warn_of_unscaled_copies(models: Iterable[str], resources: Resources) -> None:
    """Warn of each copy of a built-in model, which the profile leaves at its published size."""
    keys = [key for each in resources.workspace.profile.lineage.values() for key in each.models]
    resized = [name.strip() for key in keys for name in key.split(",")]
    for entry in map(resources.models.entry, models):
        is_scaled = entry.about.baseline or len(entry.lineage) > 1 or entry.name in resized
        if entry.is_built_in or is_scaled:
            continue
        for other in map(resources.models.entry, resized):
            if other.recipe.get("model", {}).keys() <= entry.recipe.get("model", {}).keys():
                warn(
                    f"{entry.name} has the settings of {other.name}, but not the sizes that this "
                    f"profile gives {other.name}. To take those, write `extends: {other.name}` in "
                    "its recipe."
                )
                break


def check_free(dotted: str) -> None:
    """Raise unless a setting can change without new training."""
    if role_of(dotted).is_fixed_by_training:
        raise UserError(
            f"{dotted} is fixed by training. Evaluation takes data.*, decode.*, score.*, "
            "precision and the imported files, graphs.images among them."
        )


def changed_settings(model: str, settings: RunSettings, typed: Values) -> RunSettings:
    """Return a finished run's settings with the typed changes, which must need no new training."""
    values = settings.model_dump(mode="json")
    changes = Names(model, values).expand(typed)
    for name in changes:
        check_free(name)
    return validated(RunSettings, nested(values, with_own_layout(changes)), f"Settings of {model}")


def resolve_imported(model: str, settings: RunSettings, resources: Resources) -> Resolved:
    """Return the settings of the authors' weights, with what is said wherever they are shown."""
    assert settings.authors is not None
    own_settings = settings_of_run(resources.models.entry(model), settings)
    departures: list[Departure] = [Remark(kind="authors_weights", subject=settings.authors.file)]
    departures += [Remark(kind="quoted", subject=text) for text in settings.authors.notes]
    return Resolved(
        model, settings, own_settings, departures + input_departures(settings, own_settings)
    )
