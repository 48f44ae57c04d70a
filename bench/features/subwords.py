"""A pretrained tokenizer's subwords as a vocabulary, and the language model that goes with them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer

from bench.data.vocabulary import END, SPECIAL, UNKNOWN, Vocabulary
from bench.errors import UserError, first_few
from bench.features.hub import CONFIG, encoder_checksum, hub_file, load_pretrained, model_folder
from bench.features.source import Request, Supplier
from bench.layers.pretrained import LanguageModel
from bench.store.keys import file_checksum

_FILE = "tokenizer.json"
_GPT2 = "openai-community/gpt2"
_WORD = re.compile(r"n't\b|'(?:s|re|ve|ll|d|m)\b|\w+?(?=n't\b)|\w+(?:[-/]\w+|(?<=\d)[.,:]\d+)*|&")
"""A word as the PTB tokenizer sees it, in all but rare cases."""


class Subwords(Vocabulary):
    """Our special words, and then a tokenizer's pieces without its own special ones."""

    def __init__(self, name: str) -> None:
        file = hub_file(name, _FILE)
        try:
            self._tokenizer = Tokenizer.from_file(str(file))
        except Exception as error:  # the library raises nothing narrower
            raise UserError(f"{file} is no tokenizer: {error!s:.200}") from error
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

        added = self._tokenizer.get_added_tokens_decoder()
        special = {number for number, token in added.items() if token.special}
        pieces = {number: piece for piece, number in self._tokenizer.get_vocab().items()}
        self.ids: list[int] = sorted(pieces.keys() - special)
        """The tokenizer's number of each piece."""
        self._ours = {theirs: ours for ours, theirs in enumerate(self.ids, len(SPECIAL))}
        super().__init__([*SPECIAL, *(pieces[number] for number in self.ids)])

    def encode(self, caption: str, max_words: int) -> list[int]:
        # With the space, a caption's first word has the pieces that it has anywhere else.
        ids = self._tokenizer.encode(f" {caption}", add_special_tokens=False).ids if caption else []
        return [*(self._ours.get(each, UNKNOWN) for each in ids), END][:max_words]

    def decode(self, numbers: Iterable[int]) -> str:
        ids = [self.ids[number - len(SPECIAL)] for number in numbers if number >= len(SPECIAL)]
        text = " ".join(self._tokenizer.decode(ids).split())
        # WordPiece spaces out a hyphen and an apostrophe, which never stand alone in training.
        return text.replace(" - ", "-").replace(" ' ", " '")

    def tokenized(self, caption: str) -> str:
        return " ".join(_WORD.findall(caption.lower()))


def tokenizer_identity(name: str) -> dict[str, Any]:
    return {"tokenizer": file_checksum(hub_file(name, _FILE))}


@dataclass(frozen=True)
class PretrainedDecoder:
    """The causal language model that `vocabulary.tokenizer` names."""

    name: str

    def identity(self) -> dict[str, Any]:
        return {"weights": encoder_checksum(self._folder)}

    def build(self, vocabulary: Vocabulary) -> LanguageModel:
        """Return it with its pretrained weights. On the meta device, those are not downloaded."""
        from transformers import AutoConfig, AutoModelForCausalLM, GPT2Config
        from transformers.utils import logging

        logging.disable_progress_bar()
        if torch.get_default_device().type == "meta":
            is_known = self.name == _GPT2
            config = (
                GPT2Config()
                if is_known
                else AutoConfig.from_pretrained(hub_file(self.name, CONFIG))
            )
            return LanguageModel(AutoModelForCausalLM.from_config(config), [])

        try:
            network, missing = load_pretrained(
                AutoModelForCausalLM, self._folder, self.name, dtype=torch.float32
            )
        except (ValueError, OSError) as error:
            raise UserError(f"{self.name} is no causal language model: {error!s:.200}") from error
        if missing:
            raise UserError(f"{self.name} lacks weights: {first_few(missing, 3)}.")
        assert isinstance(vocabulary, Subwords)
        return LanguageModel(network, vocabulary.ids)

    @cached_property
    def _folder(self) -> Path:
        return model_folder(self.name)


class LanguageModelInput(Supplier):
    name = "language_model"

    @classmethod
    def supply(cls, request: Request) -> dict[str, PretrainedDecoder]:
        name = request.settings.vocabulary.tokenizer
        if name is None:
            raise UserError(
                "This model has a pretrained decoder. Name it in vocabulary.tokenizer, as in "
                "distilbert/distilgpt2."
            )
        return {"language_model": PretrainedDecoder(name)}
