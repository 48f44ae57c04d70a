"""Follow docs/extending.md in the current workspace: save its files, and run its commands."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

_STEP = re.compile(
    r"as\s`(?P<path>[\w/]+\.\w+)`:\n\n```\w+\n(?P<text>.*?)```|^    (?P<command>bench [^\n]*)",
    re.DOTALL | re.MULTILINE,
)
_DIRECT = re.compile(r"as\s`(models/direct\.\w+)`:\n\n```\w+\n(.*?)```", re.DOTALL)

# The page's feature extractor feeds the first model of the page on models.
for path, text in _DIRECT.findall(Path(sys.argv[1]).with_name("models.md").read_text("utf-8")):
    Path(path).write_text(text.replace('"grid"', '"colours"'))

printed = ""
for step in _STEP.finditer(Path(sys.argv[1]).read_text("utf-8")):
    if step["path"]:
        Path(step["path"]).parent.mkdir(exist_ok=True)
        Path(step["path"]).write_text(step["text"])
        continue
    print(step["command"], flush=True)
    result = subprocess.run(shlex.split(step["command"]), stdout=subprocess.PIPE, text=True)
    print(result.stdout, flush=True)
    result.check_returncode()
    printed += result.stdout

expected = ["facebook/vit-mae-base", "gated over gate", "SmolVLM (pretrained)"]
expected += ["Novelty difference", "val Novelty", "Grounded", "RefSigLipScore"]
missing = [text for text in expected if text not in printed]
missing += [name for name in ("steps.jsonl", "events.*") if not any(Path("logs").rglob(name))]
if missing:
    sys.exit(f"The manual's examples did not give: {missing}")
print("The manual's examples work.")
