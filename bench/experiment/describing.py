"""A model at its published recipe, as `bench models` lists it."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from bench.config.params import BUNDLED
from bench.config.schema import Section
from bench.data.vocabulary import Vocabulary
from bench.departures import Departure
from bench.store.cache import cached_value, user_cache
from bench.store.keys import digest, file_checksum
from bench.store.store import Store
from bench.workspace.models import ModelEntry, Models


class Description(Section):
    name: str
    parameters: int
    inputs: list[str]
    standing: str
    departures: list[Departure]


def describe_models(models: Models, root: Path) -> list[Description]:
    """Building the built-in ones takes seconds, so that is kept until one of our files changes."""
    entries = models.entries.values()
    ours = [*Path(__file__).parents[1].rglob("*.py"), *(BUNDLED / "models").glob("*.*")]
    libraries = [version(name) for name in ("torch", "timm", "transformers")]
    key = digest([file_checksum(file) for file in sorted(ours) if file.is_file()], libraries)

    def of_ours() -> list[dict[str, Any]]:
        found = [describe_model(entry) for entry in entries if entry.is_built_in]
        return [each.model_dump(mode="json") for each in found]

    kept = cached_value(user_cache("models", f"{key}.json"), of_ours, must_keep=False)
    own = [describe_model(entry, root) for entry in entries if not entry.is_built_in]
    return [*map(Description.model_validate, kept), *own]


def describe_model(entry: ModelEntry, root: Path = Path()) -> Description:
    """Describe one. No weights are downloaded or allocated."""
    import torch

    from bench.experiment.expand.departures import input_departures, model_departures
    from bench.features.sources import Sources
    from bench.layers.registry import build_model, recipe_settings

    recipe, own_settings = recipe_settings(entry)
    sources = Sources(own_settings, recipe, Store(Path()), root=root)  # the store stays unused
    widths = {name: source.usual_width() for name, source in sources.stored.items()}
    widths["caption_graphs"] = entry.about.vocabulary  # a label for each word
    with torch.device("meta"):
        vocabulary = Vocabulary([str(number) for number in range(entry.about.vocabulary)])
        context = sources.context(vocabulary, widths, pretrained=False)
        model = build_model(entry, own_settings, context)
    return Description(
        name=entry.name,
        parameters=sum(weight.numel() for weight in model.parameters()),
        inputs=list(own_settings.inputs()),
        standing=entry.about.standing,
        departures=model_departures(entry, recipe) + input_departures(recipe, own_settings),
    )
