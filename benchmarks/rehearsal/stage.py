"""What the rehearsal runs as `bench`: the real command with short epochs, and a log of its cost.

No setting cuts an epoch short or makes the ViT small, so those two are patched here.
"""

import json
import os
import resource
import subprocess
import sys
from functools import partial
from typing import Any
from unittest import mock

STEPS = 3
LOG = "stages.jsonl"
_TRAINING_STAGES = ("features", "train")


def _shorten() -> None:
    from timm.models import vision_transformer

    from bench.training import objectives

    whole_epoch = objectives._shuffled_batches

    def first_steps(*arguments: Any) -> Any:
        return whole_epoch(*arguments)[:STEPS]

    narrow = partial(vision_transformer.VisionTransformer, embed_dim=16, depth=1, num_heads=2)
    mock.patch.object(objectives, "_shuffled_batches", first_steps).start()
    mock.patch.object(vision_transformer, "VisionTransformer", narrow).start()


def _disk_bytes() -> int:
    """Return the size of all that the pipeline has written. `du` counts a linked file once."""
    folders = [".store", "outputs", "reports", ".dvc"]
    listed = subprocess.run(["du", "-sck", *folders], capture_output=True, text=True).stdout
    return 1024 * int(listed.splitlines()[-1].split()[0])


def main() -> None:
    from bench.cli import main as command

    stage = sys.argv[2]
    if stage in _TRAINING_STAGES:
        _shorten()
    try:
        command()
    finally:
        record = {
            "stage": stage,
            "cpu_seconds": sum(os.times()[:4]),  # with its children, such as Java
            "memory": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            "disk": _disk_bytes(),
        }
        with open(LOG, "a") as file:
            print(json.dumps(record), file=file)


if __name__ == "__main__":
    main()
