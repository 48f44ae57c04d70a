"""The tables in `models/NAME_keys.py`, which say where each of our weights is in an original.

A table maps the start of our weight's name to a rule. The rule is the start of their name, or a
function that makes our tensor from theirs. `{n}` stands for a layer's number on both sides.
"""

import importlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor

from bench.errors import UserError, first_few
from bench.workspace.models import BUILT_IN


@dataclass
class Theirs:
    """An original's tensors, which notes those that are read."""

    tensors: Mapping[str, Tensor]
    read: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise UserError(f"The checkpoint lacks the tensor {name}.")
        self.read.append(name)
        return self.tensors[name]

    def size(self, name: str, axis: int) -> int:
        shape = self[name].shape
        if len(shape) <= axis:
            raise UserError(f"The tensor {name} is {list(shape)}, which has too few axes.")
        return shape[axis]

    def count(self, prefix: str) -> int:
        """Return the length of the numbered list of layers whose names start with `prefix`."""
        pattern = re.compile(re.escape(prefix) + r"\.(\d{1,3})\.")
        matches = [pattern.match(name) for name in self.tensors]
        numbers = [int(match[1]) for match in matches if match]
        if not numbers:
            raise UserError(f"The checkpoint lacks the tensors {prefix}.0.*.")
        return 1 + max(numbers)


@dataclass(frozen=True)
class Wanted:
    """One of our tensors, as a rule sees it."""

    theirs: Theirs
    rest: str
    """What its name has after the table's entry, such as ".weight"."""
    layer: int
    shape: torch.Size

    @property
    def is_bias(self) -> bool:
        return self.rest.endswith("bias")

    def named(self, name: str) -> Tensor:
        """Return their tensor of this very name."""
        return self.theirs[name.format(n=self.layer)]

    def of(self, start: str) -> Tensor:
        """Return their weight or bias, whichever is wanted, of the layer with this name."""
        return self.named(start + self.rest)


Rule = str | Callable[[Wanted], Tensor]


@dataclass(frozen=True)
class Keys:
    """How one model's weights are stored by its original code."""

    markers: Sequence[str]
    """Names of tensors that tell its checkpoints from other models'."""
    table: Mapping[str, Rule]
    sizes: Callable[[Theirs], dict[str, Any]]
    """Returns the model's settings that the tensors decide, and `width`, that of its features."""
    unused: Sequence[str] = ()
    """Patterns of their tensors that cannot change a prediction."""
    max_words: int = 16
    """The length at which their code stops decoding, if the files do not say."""
    max_regions: int = 1024
    pads_regions: bool = False
    """Whether their code pads every image to `max_regions` rows, and attends to the padding."""
    heads_by_width: Mapping[int, int] = field(default_factory=dict)
    """The attention heads at each width that their scripts build, if those have no such option."""
    notes: Sequence[str] = ()
    """Where their weights decode differently here."""
    refusal: str = ""
    """Why its checkpoints cannot become runs. The table then serves only the test of parity."""

    def convert(self, theirs: Theirs, shapes: Mapping[str, torch.Size]) -> dict[str, Tensor]:
        """Return a tensor for each of our names. Any that is wrong, missing or left is named."""
        ours = {name: self._tensor(name, shape, theirs) for name, shape in shapes.items()}

        left = []
        for name in sorted(theirs.tensors.keys() - set(theirs.read)):
            if not any(fnmatchcase(name, pattern) for pattern in self.unused):
                left.append(name)
        if left:
            raise UserError(
                f"The checkpoint is of a variant that we lack. It also has {first_few(left)}."
            )
        return ours

    def _tensor(self, name: str, shape: torch.Size, theirs: Theirs) -> Tensor:
        rule, wanted = self._rule(name, shape, theirs)
        first_read = len(theirs.read)
        try:
            tensor = wanted.of(rule) if isinstance(rule, str) else rule(wanted)
        except (RuntimeError, IndexError):  # their tensors do not fit each other
            tensor = None

        sources = dict.fromkeys(theirs.read[first_read:])
        if tensor is None or tensor.shape != shape:
            listed = ", ".join(f"{each} {list(theirs[each].shape)}" for each in sources)
            raise UserError(f"A tensor has the wrong shape: {listed} must give {list(shape)}.")
        if not tensor.isfinite().all():
            raise UserError(f"The tensor {' or '.join(sources)} holds NaN or infinity.")
        return tensor

    def _rule(self, name: str, shape: torch.Size, theirs: Theirs) -> tuple[Rule, Wanted]:
        """Return the rule of the longest entry that our name starts with."""
        for entry in sorted(self.table, key=len, reverse=True):
            pattern = re.escape(entry).replace(r"\{n\}", r"(?P<layer>\d+)")
            match = re.fullmatch(pattern + r"(?P<rest>\..+|)", name)
            if match:
                layer = int(match.groupdict().get("layer", 0))
                return self.table[entry], Wanted(theirs, match["rest"], layer, shape)
        raise UserError(f"With these settings the model has {name}, which the original lacks.")


def keys_of(model: str) -> Keys:
    """Return the table of a built-in model."""
    keys: Keys = importlib.import_module(f"bench.zoo.{model}_keys").KEYS
    return keys


def recognise(theirs: Theirs) -> str:
    """Return the model whose original these tensors belong to."""
    models = [file.stem.removesuffix("_keys") for file in sorted(BUILT_IN.glob("*_keys.py"))]

    def fit(model: str) -> tuple[int, float]:
        found = [marker in theirs.tensors for marker in keys_of(model).markers]
        return sum(found), sum(found) / len(found)

    best = max(models, key=fit)
    if fit(best)[0] == 0:
        raise UserError(
            f"These are the weights of none of {', '.join(models)}. "
            f"They are named {first_few(list(theirs.tensors))}."
        )
    return best
