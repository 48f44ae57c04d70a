"""A recipe that names a model and some settings. A search writes one, and `train` takes it."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from bench.config.schema import Section, validated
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

    def text(self) -> str:
        """Each value is JSON, which YAML reads, and which is far quicker to write."""
        head = [f"{name}: {json.dumps(value)}" for name, value in self if name != "set"]
        values = [
            f"  {name}: {json.dumps(value, ensure_ascii=False)}" for name, value in self.set.items()
        ]
        return "\n".join([*head, "set:" if values else "set: {}", *values, ""])
