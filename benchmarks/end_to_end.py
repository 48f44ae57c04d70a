"""Whether CPTR learns with its ViT trained too, on a few hundred photos at 112 pixels.

python -m benchmarks.end_to_end
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils import parameters_to_vector

from bench.config.settings import XePhase
from bench.experiment.execute.phases import PhaseSetup, set_up_phase
from bench.experiment.expand.naming import name_run
from bench.experiment.expand.settings import resolve
from bench.experiment.inputs import open_inputs
from bench.experiment.resources import Resources
from bench.launch.allocator import keep_freed_memory
from bench.launch.device import default_device
from bench.layers import Captioner
from bench.store.workspace import Workspace
from bench.training.objectives import CrossEntropy, Item

SETTINGS = {
    "vit.frozen": False,
    "resolution": 112,
    "data.train_images": 300,
    "vocabulary.prior": True,
    "decoder_dim": 512,
    "decoder_layers": 1,
    "xe": {"epochs": 3, "lr": 5e-5, "warmup_steps": 10, "batch_captions": 20},
}
VAL_IMAGES, BATCH = 100, 10


@torch.no_grad()
def validation_losses(setup: PhaseSetup, model: Captioner[Any]) -> tuple[float, float]:
    """Per word: with each caption's own photo, and with its neighbour's."""
    rows, phase = setup.inputs.val_rows[:VAL_IMAGES], setup.phase
    assert isinstance(phase, XePhase)
    text = replace(setup.text, references=setup.inputs.dataset.references(rows))
    objective, totals, words = CrossEntropy("xe", phase, text), torch.zeros(2), 0
    places = [range(start, start + BATCH) for start in range(0, len(rows), BATCH)]
    loader = setup.reader.batches([[rows[n] for n in batch] for batch in places], default_device())
    for batch, inputs in zip(places, loader, strict=True):
        memory = model.eval().encode(inputs)
        own = objective.captions([Item(n, range(len(text.references[n]))) for n in batch])
        words += int(own.count_nonzero())
        for shift in (0, 1):
            captions = own.roll(shift, 0).to(default_device())
            chosen = model.log_probs(memory, captions).gather(1, captions[captions != 0][:, None])
            totals[shift] -= chosen.sum().item()
    return float(totals[0] / words), float(totals[1] / words)


def main() -> None:
    keep_freed_memory()
    workspace = Workspace.open("flickr8k")
    with Resources(workspace) as resources, tempfile.TemporaryDirectory() as folder:
        run = name_run(resolve("cptr", resources, typed=SETTINGS), resources)
        setup = set_up_phase(run, "xe", open_inputs(run.model, run.settings, resources))
        model = setup.new_model(pretrained=True)
        encoder = list(model.get_submodule("encoder").parameters())
        start = parameters_to_vector(encoder).detach()

        def validate(precision: str = "float32") -> float:
            own, other = validation_losses(setup, model)
            moved = (parameters_to_vector(encoder).detach() - start).norm() / start.norm()
            print(
                f"Validation loss {own:.3f}, with other photos {other:.3f}. "
                f"The encoder has moved by {100 * moved:.2f}% of its norm.",
                flush=True,
            )
            return -own

        validate()
        replace(setup.trainer(model, Path(folder, "resume.pt")), validate=validate).run()


if __name__ == "__main__":
    main()
