"""Follow a page of the manual in the current workspace: save its files, and run its commands."""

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

_EXPECTED = {
    "extending.md": [
        *("facebook/vit-mae-base", "gated over gate", "SmolVLM (pretrained)"),
        *("Novelty difference", "val Novelty", "Grounded", "RefSigLipScore"),
    ],
    "training.md": [
        "xe.encoder_lr = 5e-05",
        "over scst.reward.Length",
        "over xe.losses.Confidence",
    ],
}
page = Path(sys.argv[1])
is_extending = page.name == "extending.md"

# That page's feature extractor feeds the first model of the page on models.
if is_extending:
    for path, text in _DIRECT.findall(page.with_name("models.md").read_text("utf-8")):
        Path(path).write_text(text.replace('"grid"', '"colours"'))

printed = ""
for step in _STEP.finditer(page.read_text("utf-8")):
    if step["path"]:
        Path(step["path"]).parent.mkdir(exist_ok=True)
        Path(step["path"]).write_text(step["text"])
        continue
    print(step["command"], flush=True)
    result = subprocess.run(shlex.split(step["command"]), stdout=subprocess.PIPE, text=True)
    print(result.stdout, flush=True)
    result.check_returncode()
    printed += result.stdout

missing = [text for text in _EXPECTED[page.name] if text not in printed]
if is_extending:
    missing += [name for name in ("steps.jsonl", "events.*") if not any(Path("logs").rglob(name))]
if missing:
    sys.exit(f"The manual's examples did not give: {missing}")
print("The manual's examples work.")
