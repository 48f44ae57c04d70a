"""Finding a released checkpoint's files, and reading its vocabulary and its options."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.authors.numbering import Numbering
from bench.authors.pickles import Inert, read_pickle
from bench.config.schema import flatten
from bench.config.text import parse_json, read_text, read_yaml
from bench.errors import UserError, first_few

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
