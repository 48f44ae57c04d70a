"""Our own code, as it goes into keys.

`vouched.json` describes each of our files as it was when the golden tests last passed. While a
part's files are those, its keys hold only its number below. A file that differs adds a hash of its
code to the keys of every part that imports it, so an edit needs no further step.

`python -m tests.vouch` runs the golden tests and records the files again, so that a harmless change
moves no key. Where a change gives other results on purpose, raise the part's number first. A
built-in model's number is in its recipe.
"""

import ast
import json
import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bench.config.params import BUNDLED
from bench.errors import UserError, first_few
from bench.started import STARTED
from bench.store.keys import digest, file_checksum
from bench.workspace.code import absolute_modules, relative_modules, syntax_tree


class Part(NamedTuple):
    """The code that computes one link in the chain of keys."""

    number: int
    modules: tuple[str, ...]
    """It has these modules of `bench` and all that they import, but for other parts' modules."""


PARTS = {
    "demo": Part(1, ("data.demo",)),
    "data": Part(1, ("data.prepare",)),
    "vit": Part(1, ("features.vit",)),
    "detector": Part(1, ("features.detector", "features.cnn")),
    "imported": Part(1, ("features.importing",)),
    "cnn": Part(1, ("features.cnn",)),
    "attributes": Part(1, ("features.attributes",)),
    "relations": Part(1, ("features.relations",)),
    "caption_graphs": Part(1, ("features.caption_graphs",)),
    # Validation chooses the epoch, so its decoding and its CIDEr are part of training.
    "xe": Part(1, ("experiment.execute.phases", "decoding.captioning", "metrics.cider")),
    "scst": Part(1, ("training.reward",)),
    "decode": Part(1, ("experiment.execute.captions", "decoding.captioning")),
    "score": Part(
        2,
        (
            "experiment.measure.scores",
            *("metrics.bleu", "metrics.cider", "metrics.meteor", "metrics.rouge"),
        ),
    ),
}

# These only carry results, or else what they decide is in the keys by its value.
_DECIDE_NOTHING = (
    *("__main__", "api", "cli", "config", "doubts", "errors", "progress", "reporting", "zoo"),
    *("departures", "doctor", "pipeline", "runs.evaluation", "runs.sharing", "runs.usage"),
    *("runs.ranking", "experiment.describing"),
    *("experiment.expand", "experiment.migrations", "experiment.resources", "experiment.values"),
    *("experiment.execute.training", "training.loggers", "data.text_checks"),
    *(
        "launch.allocator",
        "launch.environment",
        "launch.job",
        "launch.launchers",
    ),
    *(
        "launch.slurm",
        "launch.stopping",
    ),
    *("started", "store", "workspace", "features.hub"),
)
_DERIVES_SEEDS = "store.keys"

VOUCHED = Path(__file__).with_name("vouched.json")
_PACKAGE = Path(__file__).parents[1]
_last_pinned = [STARTED]


def revision(part: str) -> int | str:
    """Return a part's number, and after it the hash of its edits, if it has any."""
    number, modules = PARTS[part]
    found = edits(*(f"bench.{module}" for module in modules))
    return f"{number}+{found[0]}" if found else number


def edits(*names: str) -> list[str]:
    """Return a hash of the edits to these modules and to what they import, or [] if there are none.

    A name may also be that of something inside a module. Names outside captionbench are ignored.
    """
    edited = edited_modules()
    if not edited:
        return []
    pending = [module for module in map(_module_of, names) if module]
    reached = {f"bench.{module}" for part in PARTS.values() for module in part.modules}
    found = {}
    while pending:
        module = pending.pop()
        reached.add(module)
        if module in edited:
            found[module] = edited[module]
        pending += _imports(module) - reached
    return [digest(found)] if found else []


def pin_code() -> None:
    """Have keys follow the files as they are now. Refuse if Python still runs older ones."""
    now = time.time()
    for cached in (_files, edited_modules, _imports):
        cached.cache_clear()
    stale = []
    for module, file in _files().items():
        if module in sys.modules and _last_pinned[0] < file.stat().st_mtime <= now:
            stale.append(str(file))
    if stale:
        raise UserError(
            f"{first_few(stale)} changed after Python had loaded it, so the old code would run "
            "under the new one's key. Start Python again."
        )
    _last_pinned[0] = now
    edited_modules()


def describe_files() -> dict[str, list[str]]:
    """Return what `vouched.json` holds for the files as they are: their bytes and their code."""
    return {module: [_bytes_hash(file), _code_hash(file)] for module, file in _files().items()}


@cache
def edited_modules() -> dict[str, str]:
    """Return the hash of the code of each module that is not as it was vouched for."""
    vouched = json.loads(VOUCHED.read_bytes())
    edited = {}
    for module, file in _files().items():
        of_bytes, of_code = vouched.get(module, ("", ""))
        if _bytes_hash(file) != of_bytes and _code_hash(file) != of_code:
            edited[module] = _code_hash(file)
    return edited


def _bytes_hash(file: Path) -> str:
    """Reading a file is a hundred times as quick as parsing it, so this is compared first."""
    return file_checksum(file)[:16]


def _code_hash(file: Path) -> str:
    return digest(ast.unparse(syntax_tree(file)))


@cache
def _files() -> dict[str, Path]:
    """Return the file of each of our modules that may decide a result."""
    files = {}
    for file in sorted(_PACKAGE.rglob("[!.]*.py")):
        name = ".".join(file.relative_to(_PACKAGE).with_suffix("").parts).removesuffix(".__init__")
        is_inert = f"{name}.".startswith(tuple(f"{each}." for each in _DECIDE_NOTHING))
        if name == _DERIVES_SEEDS or not (is_inert or name.startswith("_")):
            files[f"bench.{name}"] = file
    models = BUNDLED / "models"
    for file in sorted(models.rglob("[!.]*.py")):
        name = ".".join(file.relative_to(models).with_suffix("").parts).removesuffix(".__init__")
        files[f"bench.zoo.{name}"] = file
    return files


def _module_of(name: str) -> str | None:
    return next((each for each in (name, name.rpartition(".")[0]) if each in _files()), None)


@cache
def _imports(module: str) -> set[str]:
    file = _files()[module]
    tree = syntax_tree(file)
    names = [*absolute_modules(tree), *_modules_at(set(relative_modules(file, tree)))]
    return {found for found in map(_module_of, names) if found}


def _modules_at(paths: set[Path]) -> Iterator[str]:
    for module, file in _files().items():
        if (file.parent if file.stem == "__init__" else file.with_suffix("")) in paths:
            yield module
