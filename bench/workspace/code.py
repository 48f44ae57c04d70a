"""The code that a user's model or other plug-in runs, in the form in which it goes into keys."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.errors import UserError


@dataclass(frozen=True)
class ModelCode:
    trees: dict[Path, str]
    """Each of the user's files that the model runs, without comments, docstrings and layout."""
    ours: set[str]
    """The dotted names of what those import from captionbench."""


def model_code(file: Path) -> ModelCode:
    """Follow a model's imports through the files of its workspace.

    The files that relative imports name come first, in the order of stored keys. Then come those
    that run without being named: packages' `__init__.py`, and what is imported absolutely.
    """
    trees: dict[Path, ast.Module] = {}
    _follow_relative(file, trees)
    named = set(trees)

    ours = set()
    pending = list(trees)
    while pending:
        current = pending.pop(0)
        modules = list(absolute_modules(trees[current]))
        ours |= {module for module in modules if module.split(".")[0] == "bench"}
        for other in _also_run(current, trees[current], modules, file.parent):
            known = len(trees)
            _follow_relative(other, trees)
            pending += list(trees)[known:]

    texts = {path: ast.unparse(tree) for path, tree in trees.items()}  # `dump` differs by version
    kept = {path: text for path, text in texts.items() if text or path in named}
    return ModelCode(kept, ours)


def _follow_relative(file: Path, trees: dict[Path, ast.Module]) -> None:
    if file in trees or not file.is_file():
        return
    trees[file] = syntax_tree(file)
    for module in relative_modules(file, trees[file]):
        _follow_relative(module.parent / f"{module.name}.py", trees)
        _follow_relative(module / "__init__.py", trees)


def syntax_tree(file: Path) -> ast.Module:
    """Return a file's code without its docstrings."""
    try:
        tree = ast.parse(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise UserError(f"{file}, line {error.lineno}: {error.msg}.") from error
    for node in ast.walk(tree):
        body = getattr(node, "body", None)
        if isinstance(body, list):
            body[:] = [statement for statement in body if not _is_docstring(statement)]
    return tree


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def relative_modules(file: Path, tree: ast.Module) -> Iterator[Path]:
    """Yield the path, without a suffix, of whatever a relative import may name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            yield module
            yield from (module / alias.name for alias in node.names)


def absolute_modules(tree: ast.Module) -> Iterator[str]:
    """Yield the dotted name of whatever an absolute import names."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _also_run(file: Path, tree: ast.Module, absolute: list[str], models: Path) -> Iterator[Path]:
    """Yield the files that Python may run on its way to what this file imports."""
    for module in relative_modules(file, tree):
        packages = (folder for folder in module.parents if models in folder.parents)
        yield from (package / "__init__.py" for package in packages)
    for name in absolute:
        parts = name.split(".")
        if parts[0] == "bench":  # in the checkout, our own code lies in the workspace too
            continue
        for root in (models, models.parent):
            for length in range(1, len(parts) + 1):
                module = root.joinpath(*parts[:length])
                yield module.parent / f"{module.name}.py"
                yield module / "__init__.py"
