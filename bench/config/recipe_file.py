"""A recipe that names a model and some settings. A search writes one, and `train` takes it."""

import io
from pathlib import Path
from typing import Any, Literal, Self

from ruamel.yaml import YAML

from bench.config.schema import Section, validated
from bench.storage.files import write_text
from bench.text import read_yaml


class RecipeFile(Section):
    version: Literal[1] = 1
    model: str
    profile: str | None = None
    set: dict[str, Any] = {}
    """Literal values, on top of the model's recipe and the profile."""

    @classmethod
    def named(cls, name: str) -> Self:
        """A file's content, or a model's name as it is."""
        if name.lower().endswith((".yaml", ".yml")):
            return validated(cls, read_yaml(Path(name)), name)
        return cls(model=name)

    def save(self, path: Path) -> None:
        text = io.StringIO()
        YAML().dump(self.model_dump(mode="json"), text)
        write_text(path, text.getvalue())
