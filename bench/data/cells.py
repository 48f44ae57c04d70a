"""The captions in one cell, which may hold a list of them, or such a list written out as text."""

import ast
import re
import warnings
from typing import Any

from bench.config.text import parse_json
from bench.errors import UserError

_CAPTION_KEYS = ("caption", "raw", "text", "sentence", "generated_text")
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# numpy prints no commas, and Python's own parser would join such neighbours into one string.
_QUOTED_LIST = re.compile(
    rf"\[\s*(?:{_QUOTED}\s*(?:,\s*)?)*\]|\(\s*{_QUOTED}\s*,\s*(?:{_QUOTED}\s*(?:,\s*)?)*\)",
    re.DOTALL,
)
_LIKE_A_LIST = re.compile(r"""\[\s*['"{].*['"}],?\s*\]""", re.DOTALL)


def captions_in(cell: Any) -> list[str]:
    """Return a cell's captions. The `ValueError` for a cell that has none says what it holds."""
    if isinstance(cell, str):
        if not cell.startswith(("[", "(")):
            return [cell]
        cell = _parsed(cell)

    captions = []
    for item in cell if isinstance(cell, list | tuple) else [cell]:
        if isinstance(item, dict):
            item = next((item[key] for key in _CAPTION_KEYS if key in item), item)
        for caption in item if isinstance(item, list) else [item]:
            if not isinstance(caption, str):
                raise ValueError(f"a caption that is not text: {cell!r:.120}")
            captions.append(caption)
    return captions


def _parsed(text: str) -> Any:
    """Return the list that JSON, Python or numpy wrote as this text, or else the text itself."""
    is_plain_list = _QUOTED_LIST.fullmatch(text)
    if not is_plain_list and not _LIKE_A_LIST.fullmatch(text):
        return text
    try:
        return parse_json(text, "a cell")
    except UserError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # of a backslash that escapes nothing
            if is_plain_list:
                return [ast.literal_eval(item) for item in re.findall(_QUOTED, text, re.DOTALL)]
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError(f"a list of captions that cannot be read: {text:.120}") from None
