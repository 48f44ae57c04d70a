"""Importing the files of a workspace: its models, metrics and loggers."""

import ast
import importlib
import sys
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from bench.config.model_code import ModelCode, model_code
from bench.errors import UserError
from bench.store.keys import digest

T = TypeVar("T")


def import_user_file(file: Path, code: ModelCode) -> ModuleType:
    """Import a file as it was when `code` was read from it, which is how its key has it."""
    # Edited code gets a package of its own, or a notebook would go on running the old one.
    package = f"bench_workspace_{digest(str(file.parent), list(code.trees.values()))}"
    if package not in sys.modules:
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(file.parent)]
        importlib.invalidate_caches()
        for each in code.trees:
            # Python trusts its bytecode while the file keeps its size and its time.
            with suppress(OSError):
                Path(cache_from_source(str(each))).unlink()
    return importlib.import_module(f"{package}.{file.stem}")


def python_files(folder: Path) -> list[Path]:
    """Return a folder's Python files, without those whose names mark them as helpers or hidden."""
    return sorted(folder.glob("[!._]*.py"))


def subclasses_in(file: Path, base: type[T]) -> list[type[T]]:
    """Return the subclasses of `base` that a file defines.

    A workspace may keep other scripts in the same folder. So a file is run only if it derives a
    class, and imports `bench` itself or through its own imports.
    """
    code = model_code(file)
    nodes = ast.walk(ast.parse(code.trees[file]))
    derives_a_class = any(isinstance(node, ast.ClassDef) and node.bases for node in nodes)
    if not (derives_a_class and code.ours):
        return []
    if "." in file.stem:
        raise UserError(f"Python cannot import {file}, whose name has a second dot. Rename it.")

    module = import_user_file(file, code)
    found = []
    for name, value in vars(module).items():
        is_own = isinstance(value, type) and value.__module__ == module.__name__
        if is_own and issubclass(value, base) and not name.startswith("_"):
            found.append(value)
    return list(dict.fromkeys(found))
