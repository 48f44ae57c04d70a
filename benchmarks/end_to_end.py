"""Whether CPTR learns with its ViT trained too, on a few hundred photos at 112 pixels.

python -m benchmarks.end_to_end
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils import parameters_to_vector

from bench.allocator import keep_freed_memory
from bench.config.phases import XePhase
from bench.config.workspace import Workspace
from bench.layers import Captioner
from bench.runs.phase import PhaseJob
from bench.runs.runner import Runner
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
def validation_losses(job: PhaseJob, model: Captioner[Any]) -> tuple[float, float]:
    """Per word: with each caption's own photo, and with its neighbour's."""
    rows, phase = job.plan.val_rows[:VAL_IMAGES], job.phase
    assert isinstance(phase, XePhase)
    text = replace(job.text, references=job.plan.dataset.references(rows))
    objective, totals, words = CrossEntropy("xe", phase, text), torch.zeros(2), 0
    places = [range(start, start + BATCH) for start in range(0, len(rows), BATCH)]
    loader = job.reader.batches([[rows[n] for n in batch] for batch in places], job.device)
    for batch, inputs in zip(places, loader, strict=True):
        memory = model.eval().encode(inputs)
        own = objective.captions([Item(n, range(len(text.references[n]))) for n in batch])
        words += int(own.count_nonzero())
        for shift in (0, 1):
            captions = own.roll(shift, 0).to(job.device)
            chosen = model.log_probs(memory, captions).gather(1, captions[captions != 0][:, None])
            totals[shift] -= chosen.sum().item()
    return float(totals[0] / words), float(totals[1] / words)


def main() -> None:
    keep_freed_memory()
    with Runner(Workspace.open("flickr8k")) as runner, tempfile.TemporaryDirectory() as folder:
        plan = runner.plan(runner.spec("cptr", {}, SETTINGS))
        job = PhaseJob(plan, "xe", runner.models, plan.sources.reader(plan.dataset, plan.rows()))
        model = job.model(pretrained=True)
        encoder = list(model.get_submodule("encoder").parameters())
        start = parameters_to_vector(encoder).detach()

        def validate() -> float:
            own, other = validation_losses(job, model)
            moved = (parameters_to_vector(encoder).detach() - start).norm() / start.norm()
            print(
                f"Validation loss {own:.3f}, with other photos {other:.3f}. "
                f"The encoder has moved by {100 * moved:.2f}% of its norm.",
                flush=True,
            )
            return -own

        validate()
        replace(job.trainer(model), validate=validate, resume_file=Path(folder, "resume.pt")).run()


if __name__ == "__main__":
    main()
