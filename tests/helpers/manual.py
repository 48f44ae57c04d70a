"""The manual's examples. `.ci/ship` also runs them as they stand, from the wheel."""

import re

from bench.config.params import BUNDLED

_TEXT = "".join(
    (BUNDLED / f"docs/{page}.md").read_text("utf-8")
    for page in ("extending", "training", "judging")
)
FILES = dict(re.findall(r"as\s`([\w/]+\.\w+)`:\n\n```\w+\n(.*?)```", _TEXT, re.DOTALL))


def save(workspace, name, text=None):
    """Save one of the manual's files, or other text under such a name."""
    (workspace / name).parent.mkdir(parents=True, exist_ok=True)
    (workspace / name).write_text(FILES[name] if text is None else text)
