"""The one way in which models, encoders, metrics and dataset readers are found."""

import importlib
import pkgutil
from typing import Any

from bench.config.engine import Registry
from bench.errors import unknown


class FolderRegistry(Registry):  # type: ignore[misc]
    """An mmengine registry that every file of one package may add to.

    A file registers what it defines with `@REGISTRY.register_module()`. All the package's files are
    imported before a look-up, so there is no list of them to keep up.
    """

    def __init__(self, kind: str, package: str) -> None:
        super().__init__(kind, scope="bench")
        self._package = package

    def members(self) -> dict[str, Any]:
        """Return everything that is registered, by its name."""
        folder = importlib.import_module(self._package).__path__
        for module in pkgutil.iter_modules(folder):
            importlib.import_module(f"{self._package}.{module.name}")
        return dict(self.module_dict)

    def member(self, name: str) -> Any:
        """Return one by its name. mmengine's own `get` would import any dotted name it is given."""
        members = self.members()
        if name not in members:
            raise unknown(self.name, name, members)
        return members[name]
