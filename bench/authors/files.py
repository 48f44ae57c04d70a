"""Reading a released checkpoint's files: its weights, its vocabulary and its options.

No code that their pickles name is ever run.
"""

import pickle
import warnings
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from bench.authors.keys import Keys, Theirs
from bench.config.schema import flatten
from bench.config.text import parse_json, read_text, read_yaml
from bench.data.vocabulary import SPECIAL, Vocabulary
from bench.errors import UserError, first_few

MAX_PICKLE_BYTES = 200 * 2**20
"""Of a file with a vocabulary and options. Real ones have a few megabytes."""

# What training scripts save beside the weights: NumPy's random state, scores and options.
_BESIDE_WEIGHTS = [
    "numpy.core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy.ndarray",
    "numpy.dtype",
    "argparse.Namespace",
]


_IMPOSSIBLE = -1e4
"""The logit of a token that the original does not have."""


_WEIGHTS = (".pth", ".pt")


_VOCABULARIES = ("infos*.pkl", "vocab.pkl", "*.vocab", "*vocabulary.txt")


# Options that change what is computed, but leave no trace in the tensors, and the values we follow.
_FOLLOWED = {
    "norm_att_feat": 0,
    "out_res": 0,
    "bos_idx": 0,
    "eos_idx": 0,
    "MODEL.BILINEAR.ELU_ALPHA": 1.3,
    "MODEL.BILINEAR.ACT": "CELU",
    "MODEL.ATT_FEATS_EMBED_ACT": "CELU",
}


class Inert:
    """Stands in for any class or function that a pickle names. It only keeps its attributes."""

    attributes: dict[str, Any] = {}

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            self.attributes = state

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def extend(self, values: object) -> None:
        pass


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return OrderedDict if (module, name) == ("collections", "OrderedDict") else Inert


def read_pickle(path: Path) -> Any:
    """Return a pickle's plain values, with an `Inert` in the place of each other object."""
    if path.stat().st_size > MAX_PICKLE_BYTES:
        raise UserError(f"{path} is past the limit of {MAX_PICKLE_BYTES // 2**20} MB.")
    with path.open("rb") as file:
        try:
            return _InertUnpickler(file, encoding="latin1").load()  # Python 2 wrote many of them
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise UserError(f"{path} is no readable pickle: {error!r:.200}") from error


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the tensors that `torch.save` wrote, dense and in float32, by their names."""
    stand_ins: list[Any] = [(Inert, name) for name in _BESIDE_WEIGHTS]
    try:
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            saved = torch.load(path, map_location="cpu", weights_only=True, encoding="latin1")
    except Exception as error:
        # torch wraps a refusal in the advice to load the file unsafely, and ends it with more.
        refusal = error.__context__ if isinstance(error, pickle.UnpicklingError) else None
        reason = str(refusal or error).partition(". ")[0]
        raise UserError(
            f"{path} is damaged, or holds more than weights and plain values: {reason:.200}"
        ) from error

    if isinstance(saved, dict):
        saved = saved.get("state_dict", saved)
    if not isinstance(saved, dict) or not all(isinstance(v, Tensor) for v in saved.values()):
        raise UserError(f"{path} holds no model's weights, by name or under `state_dict`.")

    weights = {}
    for name, tensor in saved.items():
        weights[str(name).removeprefix("module.")] = tensor.detach().to_dense().float()
    return weights


@dataclass(frozen=True)
class Numbering:
    """Their words, in their order, and which of them are special."""

    words: Sequence[str]
    pad: int
    start: int
    end: int
    unknown: int | None

    @classmethod
    def from_one(cls, words: Sequence[str]) -> Self:
        """Return the numbering whose words count from 1, and whose 0 begins, ends and pads."""
        every = ["", *words]
        return cls(every, 0, 0, 0, every.index("UNK") if "UNK" in every else None)

    @classmethod
    def with_markers(cls, words: Sequence[str]) -> Self:
        markers = ("<pad>", "<bos>", "<eos>", "<unk>")
        for marker in markers:
            if marker not in words:
                raise UserError(f"The vocabulary has no {marker}.")
        pad, start, end, unknown = map(words.index, markers)
        return cls(words, pad, start, end, unknown)

    @property
    def rows(self) -> list[int]:
        """Their number of each of our tokens. An unknown word that they lack gets the end's."""
        special = [self.pad, self.start, self.end]
        special.append(self.end if self.unknown is None else self.unknown)
        return special + [row for row in range(len(self.words)) if row not in special]

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary([*SPECIAL, *(self.words[row] for row in self.rows[len(SPECIAL) :])])

    def load(self, model: nn.Module, keys: Keys, theirs: Theirs) -> None:
        """Give a model that has our vocabulary the original's weights."""
        embeddings = []
        outputs = []
        for path, module in model.named_modules():
            if isinstance(module, nn.Embedding):
                embeddings.append(f"{path}.weight")
            elif path.rpartition(".")[2] == "predict":
                outputs += [f"{path}.{name}" for name, _ in module.named_parameters()]

        shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        for name in embeddings + outputs:
            shapes[name] = torch.Size([len(self.words), *shapes[name][1:]])
        weights = keys.convert(theirs, shapes)

        for name in embeddings:
            weights[name] = weights[name][self.rows]
        for name in outputs:
            weights[name] = self._output_rows(weights[name])
        model.load_state_dict(weights)

    def _output_rows(self, tensor: Tensor) -> Tensor:
        """Return their output rows in our order. Of tokens that share one, the end keeps it."""
        rows = self.rows
        ours = tensor[rows]
        for number, token in enumerate(SPECIAL):
            if token != "<END>" and rows[number] == self.end:
                ours[number] = _IMPOSSIBLE if tensor.ndim == 1 else 0.0
        return ours


@dataclass(frozen=True)
class Companions:
    """What the files beside the weights say."""

    numbering: Numbering
    options: dict[str, Any] = field(default_factory=dict)

    def settings(self, model: str) -> dict[str, Any]:
        """Return those of our settings that their options decide and their tensors do not."""
        options = self.options
        for name, followed in _FOLLOWED.items():
            if options.get(name) not in (None, followed):
                raise UserError(f"It was trained with {name}={options[name]}, which we lack.")
        if options.get("use_box") and model != "ort":
            raise UserError("It was trained with use_box=1, which we lack.")

        settings = {}
        length = options.get("max_length") or options.get("seq_length")
        length = length or options.get("MODEL.SEQ_LEN")
        if length:
            settings["vocabulary.max_words"] = length
        if "DATA_LOADER.MAX_FEAT" in options and options["DATA_LOADER.MAX_FEAT"] > 0:
            settings["imported.max_regions"] = options["DATA_LOADER.MAX_FEAT"]
        if model == "ort" and "legacy_extra_skip" in options:
            settings["model.extra_skip"] = bool(options["legacy_extra_skip"])
        if model == "aoanet" and "num_heads" in options:
            settings["model.heads"] = options["num_heads"]
        if model == "transformer" and options:
            settings["model.heads"] = options.get("num_att_heads", 8)  # fixed in older versions
        return settings


def find_weights(path: Path) -> Path:
    """Return the file itself, or a folder's only weights, or else its only best ones."""
    if path.is_file():
        return path
    if not path.is_dir():
        raise UserError(f"{path} does not exist.")

    files = [*path.glob("*"), *path.glob("snapshot/*")]
    found = sorted(file for file in files if file.suffix.lower() in _WEIGHTS)
    found = [file for file in found if not file.name.startswith("optimizer")]
    chosen = [file for file in found if "best" in file.name] or found
    if not chosen:
        raise UserError(f"{path} has no file of weights, which would end in .pth or .pt.")
    if len(chosen) > 1:
        names = [file.name for file in chosen]
        raise UserError(f"{path} has several weights: {first_few(names)}. Give one of them.")
    return chosen[0]


def read_companions(weights: Path, vocabulary: Path | None) -> Companions:
    """Read the vocabulary that is given or that lies beside the weights, and any options."""
    folder = weights.absolute().parent
    folders = [folder, folder.parent] if folder.name == "snapshot" else [folder]
    found = [_read_vocabulary(file) for file in _vocabulary_files(folders)]
    if vocabulary:
        if not vocabulary.is_file():
            raise UserError(f"The vocabulary {vocabulary} does not exist.")
        given = _read_vocabulary(vocabulary)
        # The options beside the weights still hold, unless the given file has its own.
        options = given.options or (found[0].options if len(found) == 1 else {})
        found = [Companions(given.numbering, options)]
    if not found:
        raise UserError(
            f"There is no vocabulary beside {weights}: none of {', '.join(_VOCABULARIES)}. "
            "Name it with --vocabulary."
        )

    # A run's last and best `infos` agree. Those of two runs in one folder need not.
    first, *others = found
    for other in others:
        if other.numbering != first.numbering or other.options.get("id") != first.options.get("id"):
            raise UserError(f"{folder} has several vocabularies. Name one with --vocabulary.")

    for config in (each / "config.yml" for each in folders):
        if config.is_file():
            return Companions(first.numbering, flatten(read_yaml(config)) | first.options)
    return first


def _vocabulary_files(folders: list[Path]) -> list[Path]:
    files: list[Path] = []
    for folder in folders:
        for pattern in _VOCABULARIES:
            files += sorted(folder.glob(pattern))
    return files


def _read_vocabulary(path: Path) -> Companions:
    companions = _read_layout(path)
    words = companions.numbering.words
    if not all(isinstance(word, str) for word in words):
        raise UserError(f"The vocabulary in {path} holds more than words.")
    if any(word.endswith("@@") for word in words):
        raise UserError(f"The vocabulary in {path} is of word pieces, and ours are whole words.")
    return companions


def _read_layout(path: Path) -> Companions:
    suffix = path.suffix.lower()
    if suffix == ".txt":  # X-Transformer's
        return Companions(Numbering.from_one(read_text(path).split()))
    if suffix == ".vocab":  # SentencePiece's, in which a whole word starts with a mark
        pieces = [line.split()[0] for line in read_text(path).splitlines() if line.strip()]
        words = [piece[1:] if piece[0] == "▁" else _unmarked(piece) for piece in pieces]
        return Companions(Numbering.with_markers(words))

    saved = parse_json(read_text(path), str(path)) if suffix == ".json" else read_pickle(path)
    if isinstance(saved, Inert) and isinstance(saved.attributes.get("itos"), list):  # M2's
        return Companions(Numbering.with_markers(saved.attributes["itos"]))

    # Luo's `infos`, or the JSON file from which his toolkit takes the words.
    by_number = saved.get("vocab") or saved.get("ix_to_word") if isinstance(saved, dict) else None
    if not isinstance(by_number, dict):
        raise UserError(f"{path} has no vocabulary: neither `vocab`, `ix_to_word` nor `itos`.")
    by_text = {str(number): word for number, word in by_number.items()}
    numbers = [str(number) for number in range(1, len(by_text) + 1)]
    if by_text.keys() != set(numbers):
        raise UserError(f"The words in {path} are not numbered from 1 without a gap.")
    options = saved.get("opt")
    return Companions(
        Numbering.from_one([by_text[number] for number in numbers]),
        options.attributes if isinstance(options, Inert) else {},
    )


def _unmarked(piece: str) -> str:
    """Return a marker such as `<pad>` as it is, and any other piece as a part of a word."""
    return piece if piece.startswith("<") else f"{piece}@@"
