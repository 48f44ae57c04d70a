"""Write the tables of docs/settings.md from the schemas, with each field's docstring.

python -m tests.settings_table
"""

import ast
import inspect
from itertools import pairwise
from pathlib import Path
from typing import get_args

from bench.config import settings
from bench.config.overrides import shown
from bench.config.schema import Section

PAGE = Path(__file__).parents[1] / "docs/settings.md"
ELSEWHERE = {"model", "phases", "authors"}


def meanings(schema):
    """The docstrings of the fields that a class declares itself."""
    (tree,) = ast.parse(inspect.getsource(schema)).body
    found = {}
    for field, after in pairwise([*tree.body, None]):
        if isinstance(field, ast.AnnAssign):
            found[field.target.id] = after.value.value if isinstance(after, ast.Expr) else ""
    return found


def lines(schema, prefix=""):
    for name, meaning in meanings(schema).items():
        field = schema.model_fields[name]
        types = (field.annotation, *get_args(field.annotation))
        sections = [each for each in types if isinstance(each, type) and issubclass(each, Section)]
        if name in ELSEWHERE or name == "objective":
            continue
        if sections:
            yield from lines(sections[0], f"{name}.")
            continue
        choices = [f"`{each}`" for each in get_args(field.annotation) if isinstance(each, str)]
        if choices:
            meaning = f"{', '.join(choices[:-1])} or {choices[-1]}. {meaning}"
        default = "" if field.is_required() else f"`{shown(field.default)}`"
        yield f"| `{prefix}{name}` | {default} | {meaning.strip().removesuffix('.')} |"


def renewed():
    tables = {
        "run": [*lines(settings.RunSettings), *lines(settings.PassSettings)],
        "phase": [
            *lines(settings.Phase),
            *lines(settings.XePhase, "xe."),
            *lines(settings.ScstPhase, "scst."),
        ],
    }
    text = PAGE.read_text()
    for name, rows in tables.items():
        table = "\n".join(["| Setting | Default | Meaning |", "|---|---|---|", *rows])
        start = f"<!-- generated: {name} -->\n"
        before, after = text.split(start)
        text = f"{before}{start}{table}\n{after[after.index('<!-- end -->') :]}"
    return text


if __name__ == "__main__":
    PAGE.write_text(renewed())
