"""The one way in which models, metrics, loggers, readers and feature extractors are found."""

import ast
import hashlib
import importlib
import inspect
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Generic, TypeVar

from bench.config.engine import Registry
from bench.errors import UserError, unknown
from bench.workspace.code import ModelCode, model_code, syntax_tree

Plugin = TypeVar("Plugin")

_CODE = "__code_as_imported__"


@dataclass(frozen=True)
class Plugins(Generic[Plugin]):
    """One kind of plug-in: the subclasses of `base` in the files of two folders.

    A class goes by the `name` that it sets, or else as Python calls it. One whose name starts with
    an underscore is left out, and so is one that says `is_base = True`.
    """

    kind: str
    base: type[Plugin]
    package: str
    """Our folder, by its dotted name."""
    folder: str
    """A workspace's folder."""

    def members(self, root: Path | None = None) -> dict[str, type[Plugin]]:
        """Return ours by name, and then those of the workspace at `root`, if it is one."""
        registry = Registry(self.kind, scope="bench")
        for file in self.files(root):
            for found in self.classes_in(file):
                name = plugin_name(found)
                if name in registry.module_dict:
                    raise self.name_is_taken(name, found)
                registry.register_module(name, module=found)
        return dict(registry.module_dict)

    def member(self, name: str, root: Path | None = None) -> type[Plugin]:
        """Return one by its name. mmengine's own `get` would import any dotted name it is given."""
        members = self.members(root)
        if name not in members:
            raise unknown(self.kind, name, members)
        return members[name]

    def files(self, root: Path | None = None) -> list[Path]:
        """Return the files that may hold some. A helper's name starts with an underscore."""
        folders = [self._our_folder]
        if root is not None and (root / "params.yaml").is_file():
            folders.append(root.absolute() / self.folder)

        files = []
        for folder in dict.fromkeys(folders):
            files += sorted(folder.glob("[!._]*.py"))
        return files

    def classes_in(self, file: Path, code: ModelCode | None = None) -> list[type[Plugin]]:
        """Import one file, and return the plug-ins that it defines.

        A caller that has already made a key of a workspace's file gives the `code` that it read.
        """
        if file.parent == self._our_folder:
            module = importlib.import_module(f"{self.package}.{file.stem}")
        else:
            if code is None:
                code = model_code(file)
                if not _may_define_a_plugin(file, code):
                    return []
            module = _import_user_file(file, code)

        found = []
        for name, value in vars(module).items():
            is_own = isinstance(value, type) and value.__module__ == module.__name__
            if not is_own or name.startswith("_") or vars(value).get("is_base"):
                continue
            if issubclass(value, self.base) and value is not self.base:
                found.append(value)
        return list(dict.fromkeys(found))

    def name_is_taken(self, name: str, plugin: type[Plugin]) -> UserError:
        """Return the error for a plug-in that is called as another is."""
        file = inspect.getfile(plugin)
        return UserError(f"{file} defines the {self.kind} {name}, but there is one of that name.")

    @property
    def _our_folder(self) -> Path:
        return Path(importlib.import_module(self.package).__path__[0])


def plugin_name(plugin: type) -> str:
    """Return what a plug-in is called. A derived class does not take its parent's name."""
    return str(vars(plugin).get("name") or plugin.__name__)


def plugin_code(plugin: type) -> ModelCode:
    """Return the code that a plug-in runs, even if its files were edited since their import."""
    code: ModelCode | None = getattr(sys.modules[plugin.__module__], _CODE, None)
    return code or model_code(Path(inspect.getfile(plugin)))


def _may_define_a_plugin(file: Path, code: ModelCode) -> bool:
    """Tell whether a file derives a class, and imports `bench` itself or through its own imports.

    A workspace may keep other scripts in the same folder, and those must not be run.
    """
    nodes = ast.walk(syntax_tree(file))
    derives_a_class = any(isinstance(node, ast.ClassDef) and node.bases for node in nodes)
    return derives_a_class and bool(code.ours)


def _import_user_file(file: Path, code: ModelCode) -> ModuleType:
    """Import a file as it was when `code` was read from it, which is how its key has it."""
    if "." in file.stem:
        raise UserError(f"Python cannot import {file}, whose name has a second dot. Rename it.")
    # Edited code gets a package of its own, or a notebook would go on running the old one.
    origin = repr([str(file.parent), *code.trees.values()])
    package = f"bench_workspace_{hashlib.sha256(origin.encode()).hexdigest()[:16]}"
    if package not in sys.modules:
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(file.parent)]
        importlib.invalidate_caches()
        for each in code.trees:
            # Python trusts its bytecode while the file keeps its size and its time.
            with suppress(OSError):
                Path(cache_from_source(str(each))).unlink()

    module = importlib.import_module(f"{package}.{file.stem}")
    setattr(module, _CODE, code)
    return module
