"""A recipe that names a model and some settings. A search writes one, and `train` takes it."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from bench.config.schema import Section, validated
from bench.config.text import read_yaml


class RecipeFile(Section):
    version: Literal[1] = 1
    model: str
    profile: str | None = None
    set: dict[str, Any] = {}
    """Literal values, on top of the model's recipe and the profile."""

    @classmethod
    def named(cls, name: str) -> Self:
        """Read the recipe if `name` is a YAML file, and else take `name` for a model's name."""
        if name.lower().endswith((".yaml", ".yml")):
            return validated(cls, read_yaml(Path(name)), name)
        return cls(model=name)

    def text(self) -> str:
        """Return the recipe as the text of a YAML file."""
        # Each value is written as JSON, which YAML reads, and which is far quicker to write.
        lines = []
        for name, value in self:
            if name != "set":
                lines.append(f"{name}: {json.dumps(value)}")

        lines.append("set:" if self.set else "set: {}")
        for name, value in self.set.items():
            lines.append(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
        return "\n".join(lines) + "\n"
