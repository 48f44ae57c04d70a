"""The registry of encoders, which supply the inputs that a model declares.

An encoder is a function in any file of this folder, registered under the input names that it
supplies. It takes a `Request` and returns its sources, by the names that the model finds in its
batch. It must load and compute nothing, because every command that plans a run calls it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from bench.config.settings import RunSettings
from bench.errors import UserError
from bench.features.source import Source, TrainingSet
from bench.store.store import Store
from bench.workspace.plugins import FolderRegistry

ENCODERS = FolderRegistry("model input", "bench.features")

S = TypeVar("S")


@dataclass(frozen=True)
class Request:
    """One input that a model asks for, and what an encoder may know about the run."""

    name: str
    settings: RunSettings
    store: Store
    training: TrainingSet | None = None
    """The images that an encoder may learn from. Only a run that is to be trained has them."""
    recorded: Mapping[str, Mapping[str, Any]] | None = None
    """The identities that a finished run's sources had when it was trained, by name."""

    def source_of(self, name: str) -> Source:
        """Return the source of another input of the same run, such as its regions."""
        encoder = ENCODERS.member(name)
        sources: Mapping[str, Source] = encoder(replace(self, name=name))
        return sources[name]

    def required(self, section: S | None, section_name: str) -> S:
        """Return a section of the settings, or tell the user that the recipe lacks it."""
        if section is None:
            raise UserError(
                f"The input {self.name!r} needs a `{section_name}` section in the recipe."
            )
        return section
