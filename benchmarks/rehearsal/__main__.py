"""`python -m benchmarks.rehearsal FOLDER`. If it is interrupted, repeat it and it goes on."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from ruamel.yaml import YAML

from bench.config.params import BUNDLED
from bench.progress import size
from bench.reporting.layout import columns
from bench.workspace.scaffold import create_workspace
from benchmarks.rehearsal.data import PHOTO_SIDE, write_coco
from benchmarks.rehearsal.stage import LOG

TABLES = [f"{paper}_table{number}" for paper in ("cptr", "fpdt") for number in (1, 2, 3)]
_LAYERS = {"decoder_dim": 16, "heads": 2, "encoder_layers": 1, "decoder_layers": 1}
_ONE_EPOCH = {"epochs": 1, "val_beam": 1}

# All that differs from the `paper` profile.
NARROW: dict[str, Any] = {
    "set": {
        "cnns": {"networks": [["resnet18.a1_in1k", PHOTO_SIDE]]},
        "attributes": {"epochs": 1, "folds": 2, "batch_images": 256},
        "vocabulary": {"max_words": 12},
        "xe": _ONE_EPOCH,
        "scst": _ONE_EPOCH,
        "decode": {"beam": 1},
    },
    "baselines": _LAYERS | {"attention_dim": 8, "graph_dim": 8},
    "models": {
        "cptr": {"pretrain": "scratch", "resolution": 48, "decoder_dim": 16, "head_dim": 8},
        "fpdt": _LAYERS,
        "sgae": {"dictionary_size": 8, "sentences.epochs": 1, "dictionary.epochs": 1},
    },
    "in_studies": {"ensembles": ["fpdt"]},
    "stand_ins": {
        "pretrain": {"vit21k": "scratch", "vit21k+2012": "scratch"},
        "resolution": {224: 32, 384: 48},
        "decoder_dim": {512: 8, 768: 16},
    },
}


def make_workspace(folder: Path) -> None:
    """Make a workspace with a narrow `paper` profile, and with `stage.py` as its `bench`."""
    create_workspace(folder, "paper")
    yaml = YAML()
    params = yaml.load(folder / "params.yaml")
    paper = params["profiles"]["paper"]
    paper.update(NARROW | {"set": dict(paper["set"]) | NARROW["set"]})
    params["studies"] = TABLES
    yaml.dump(params, folder / "params.yaml")

    command = folder / "bin/bench"
    command.parent.mkdir()
    python = shlex.quote(sys.executable)
    command.write_text(f'#!/bin/sh\nexec {python} -m benchmarks.rehearsal.stage "$@"\n')
    command.chmod(0o755)


def timed_repro(folder: Path) -> tuple[float, float]:
    """Return the seconds that `dvc repro` takes, on the clock and of CPU time."""
    path = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(BUNDLED)}
    command = [sys.executable, "-m", "dvc", "repro"]
    before = os.times()
    subprocess.run(command, cwd=folder, env=environment, stdout=sys.stderr, check=True)
    after = os.times()
    return after.elapsed - before.elapsed, sum(after[:4]) - sum(before[:4])


def stage_table(records: list[dict[str, Any]]) -> str:
    rows = []
    for stage in dict.fromkeys(record["stage"] for record in records):
        own = [record for record in records if record["stage"] == stage]
        row = {
            "stage": stage,
            "calls": len(own),
            "CPU time": f"{sum(record['cpu_seconds'] for record in own):,.0f} s",
            "peak memory": size(max(record["memory"] for record in own)),
            "disk after it": size(own[-1]["disk"]),
        }
        rows.append(row)
    return columns(rows)


def main(
    folder: Annotated[Path, typer.Argument(help="Where the workspace is made.")],
    share: Annotated[float, typer.Option(min=0.001, max=1, help="Of COCO's images.")] = 1.0,
) -> None:
    """Run `dvc repro` twice, and print the time, memory and disk of each stage."""
    folder = folder.absolute()
    if not (folder / "params.yaml").exists():
        make_workspace(folder)
    write_coco(folder / "data/coco", share)

    for title in ("`dvc repro`", "Again, with nothing to do"):
        (folder / LOG).write_text("")
        seconds, cpu_seconds = timed_repro(folder)
        records = [json.loads(line) for line in (folder / LOG).read_text().splitlines()]
        of_dvc = cpu_seconds - sum(record["cpu_seconds"] for record in records)
        print(f"{title}: {seconds:,.0f} s. DVC itself takes {of_dvc:,.0f} s of CPU time.")
        print(stage_table(records), end="\n\n", flush=True)

    for table in TABLES:
        if 'class="score"' not in (folder / f"reports/paper/{table}.html").read_text():
            raise SystemExit(f"{table} has no scores.")
    print("All six tables have scores.")


if __name__ == "__main__":
    typer.run(main)
