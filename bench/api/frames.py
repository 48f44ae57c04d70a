"""What the store knows of some runs, as DataFrames: their scores, captions, curves and cost."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bench.config.overrides import short_name
from bench.config.settings import Split
from bench.errors import UserError
from bench.metrics.registry import per_image_scores
from bench.metrics.scorer import Scorer
from bench.progress import warn
from bench.reporting.wording import damage_note
from bench.store.chain import training_key
from bench.store.listing import list_runs
from bench.store.manifests import load_manifest
from bench.store.records import (
    RunRecord,
    Scores,
    document_path,
    find_run,
    is_stored,
    load_predictions,
    parameters_of,
    phases_of,
)
from bench.store.store import Store
from bench.store.workspace import Location, Workspace

if TYPE_CHECKING:
    import pandas as pd

Runs = str | Iterable[str]
"""Ids, or their starts. One string may hold several, as a cell of a sweep's table does."""


def results(*, profile: str | None = None, workspace: Location = ".") -> "pd.DataFrame":
    """Return a row for each scored split of each run: its identity, its scores, its settings."""
    import pandas as pd

    rows = []
    for run in list_runs(Workspace.open(profile, Path(workspace)), profile):
        if run.damage:
            warn(f"Run {run.id} is left out. {damage_note(run.id, run.damage)}")
        identity = {
            "run": run.id,
            "model": run.model,
            "profile": run.profile,
            "outdated": run.is_outdated,
        }
        values = run.record.settings.flat() if run.record else {}
        settings = {short_name(name): value for name, value in values.items() if value is not None}
        for split, scores in run.scores.items():
            rows.append({**identity, "split": split, **scores, **settings})
    return pd.DataFrame(rows)


def captions(runs: Runs, *, split: Split = "val", workspace: Location = ".") -> "pd.DataFrame":
    """Return a row for each run and image: the caption, the references, and its stored scores."""
    import pandas as pd

    opened = Workspace.open(root=Path(workspace))
    store = opened.store
    scorer = Scorer(opened.params.spice, opened.root, opened.chair)
    frames = []
    for run in _find(runs, store):
        if not is_stored(store, "predictions", run.predictions.get(split, "")):
            raise UserError(
                f"Run {run.id} has no {split} captions yet. "
                f"Make them with `bench evaluate {run.id} --split {split}`."
            )
        by_image = load_predictions(store, run.predictions[split]).captions
        max_refs = run.settings.score.max_refs
        rows = []
        for image in load_manifest(store, run.data).images:
            if image.split == split:
                about = {"split": split, "image": image.id, "file": image.file}
                texts = {"caption": by_image[image.id], "references": image.references[:max_refs]}
                rows.append(_identity(run) | about | texts)
        frame = pd.DataFrame(rows)

        official = run.scores[split]
        further = scorer.further_metrics(scorer.by_column()).values()
        training = training_key(run.data, run.settings.data.train_images)
        for key in [official, *(each.entry(official, training) for each in further)]:
            if is_stored(store, "scores", key):
                scores = Scores.load(document_path(store, "scores", key))
                columns = pd.DataFrame(per_image_scores(scores, scorer.known), scores.images)
                frame = frame.join(columns, on="image")
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def curves(runs: Runs, *, workspace: Location = ".") -> "pd.DataFrame":
    """Return a row for each epoch of each run: its losses or reward, and its validation CIDEr."""
    import pandas as pd

    store = Workspace.open(root=Path(workspace)).store
    rows = []
    for run in _find(runs, store):
        for phase in phases_of(store, run):
            for epoch, figures in enumerate(phase.history, 1):
                place = {
                    "phase": phase.phase,
                    "epoch": epoch,
                    "kept": epoch == phase.selected_epoch,
                }
                rows.append(_identity(run) | place | figures)
    return pd.DataFrame(rows)


def costs(runs: Runs, *, workspace: Location = ".") -> "pd.DataFrame":
    """Return a row for each phase of each run: its size, its time, and what it ran on."""
    import pandas as pd

    store = Workspace.open(root=Path(workspace)).store
    rows = []
    for run in _find(runs, store):
        parameters = parameters_of(store, run.checkpoint)
        for phase in phases_of(store, run):
            row = _identity(run) | {"phase": phase.phase, "parameters": parameters}
            row["epochs"] = len(phase.history)
            row["seconds"] = np.nan if run.settings.authors else phase.seconds
            for name in ("device", "precision", "threads", "ranks"):
                row[name] = phase.environment.get(name)
            rows.append(row)
    return pd.DataFrame(rows)


def _find(runs: Runs, store: Store) -> list[RunRecord]:
    prefixes = (runs if isinstance(runs, str) else " ".join(runs)).replace(",", " ").split()
    if not prefixes:
        raise UserError("Name at least one run.")
    found = [find_run(store, prefix) for prefix in prefixes]
    return list({run.id: run for run in found}.values())


def _identity(run: RunRecord) -> dict[str, Any]:
    return {"run": run.id, "model": run.model, "seed": run.settings.seed}
