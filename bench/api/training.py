"""The commands that need torch, apart from sweeps and searches."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bench.api.outcomes import (
    Outcome,
    Settings,
    TrainOutcome,
    as_settings,
    inside,
    score_cells,
    with_notes,
)
from bench.config.overrides import RecipeFile, short_name
from bench.config.settings import Split
from bench.doctor.checks import examine
from bench.doctor.cost import Estimator, project_cost
from bench.errors import UserError
from bench.experiment.execute import execute_here, extract
from bench.experiment.expand import expand_recipe, needed_runs, resolve_in_study, resolve_recipe
from bench.experiment.expand.naming import name_captioning
from bench.experiment.expand.settings import Values
from bench.experiment.inputs import feature_needs
from bench.experiment.measure import measure_split
from bench.experiment.resources import Resources
from bench.experiment.values import Captioning
from bench.features.sources import Sources
from bench.launch import ranks
from bench.launch.launchers import open_launcher
from bench.metrics.submission import CLOSED
from bench.progress import note, notes_so_far
from bench.reporting.terminal import (
    checkup_text,
    cost_totals,
    dry_run_text,
    evaluation_text,
    imported_text,
    settings_text,
    training_text,
)
from bench.reporting.wording import setback_text
from bench.runs.authors import import_weights
from bench.runs.evaluation import (
    caption_for_server,
    data_of_profile,
    evaluate_split,
    evaluation_settings,
)
from bench.store.records import document_path, find_ensemble, phases_to_train, scst_setback
from bench.store.workspace import Location


def train(
    model: Location,
    *,
    settings: Settings | None = None,
    dry_run: bool = False,
    profile: str | None = None,
    as_is: bool = False,
    workspace: Location = ".",
) -> TrainOutcome:
    """Train one run, then decode and score the validation and test splits.

    `model` is a model's name, or the path of a recipe that a search has written.
    """
    name = os.fspath(model)
    with (
        ranks.joined(),
        inside(workspace, profile or _profile_of(name, workspace), as_is) as resources,
    ):
        store = resources.store
        wanted = expand_recipe(name, as_settings(settings), resources)
        run = wanted[0].runs[0]
        if dry_run:
            return _projected_run(wanted, resources)
        execute_here(wanted, resources)
        if not ranks.leading():  # every rank trains and decodes, and the first one alone scores
            return TrainOutcome(text="", json=None, table=pd.DataFrame(), run=run.id, scores={})

        by_split = {}
        unscored = {}
        for each in wanted:
            measured = measure_split(each.key, run, run.settings, each.split, run.doubts, resources)
            if measured:
                by_split[each.split] = measured
            else:
                unscored[each.split] = document_path(store, "predictions", each.key)
        setback = scst_setback(store, run)
        remarks = [setback_text(setback)] if setback else []

        lines = [
            {"run": run.id, "split": split} | score_cells(each.estimates)
            for split, each in by_split.items()
        ]
        scores = {str(split): each.scores.scores for split, each in by_split.items()}
        signatures = {split: each.scores.signature for split, each in by_split.items()}
        return TrainOutcome(
            table=pd.DataFrame(lines),
            text=training_text(run, by_split, unscored, setback),
            json=with_notes({"run": run.id, "scores": scores, "signatures": signatures}, *remarks),
            notes=[*notes_so_far(), *remarks],
            run=run.id,
            scores=scores,
        )


def _projected_run(wanted: Sequence[Captioning], resources: Resources) -> TrainOutcome:
    run = wanted[0].runs[0]
    if ranks.launched():
        raise UserError("--dry-run times one process. Run it without torchrun.")
    projection = project_cost([wanted], Estimator(resources))
    is_trained = not phases_to_train(resources.store, run)
    line = {"run": run.id, "cached": is_trained}
    line |= {"seconds": round(projection.seconds, 1), "bytes": round(projection.total.size)}
    return TrainOutcome(
        table=pd.DataFrame([line]),
        text=dry_run_text(run, is_trained, projection),
        json=with_notes(line, cost_totals(projection)),
        run=run.id,
        scores={},
    )


def settings(
    model: Location,
    *,
    study: Location | None = None,
    row: str | None = None,
    settings: Settings | None = None,
    profile: str | None = None,
    workspace: Location = ".",
) -> Outcome:
    """Return every value that a run would use, with its origin. No data is read.

    The run is that of `train`, or with `study` that of one of its rows.
    """
    name = os.fspath(model)
    typed = as_settings(settings)
    with inside(workspace, profile or _profile_of(name, workspace), as_is=True) as resources:
        heading = f"Settings of {name}, profile {resources.workspace.profile_name}"
        if study is not None:
            resources.models.entry(name)  # refuses an unknown one
            line, resolved = resolve_in_study(name, os.fspath(study), row, typed, resources)
            heading += f", study {study}, row {line.name}"
        elif row is not None:
            raise UserError("--row names a row of a study, so it goes with --study.")
        else:
            heading += ", in `bench train`. For those of a sweep, add --study base"
            resolved = resolve_recipe(name, typed, resources)
        explained = {short_name(name): each for name, each in resolved.explained().items()}
        as_json = {
            name: {"value": each.value, "origin": each.origin.place}
            for name, each in explained.items()
        }
        return Outcome(text=settings_text(heading, explained), json=as_json)


def features(
    model: str | None = None,
    *,
    weights_only: bool = False,
    settings: Settings | None = None,
    profile: str | None = None,
    as_is: bool = False,
    workspace: Location = ".",
) -> Outcome:
    """Extract what a model or all the studies read, or only download the pretrained weights."""
    with inside(workspace, profile, as_is) as resources:
        store = resources.store
        needed = needed_runs(model, as_settings(settings), resources)
        if weights_only:
            for run, _ in needed:
                Sources(
                    run.model_settings, run.settings, store, root=resources.workspace.root
                ).fetch_weights()
            return Outcome(text="The pretrained weights are cached.")

        wanted = [name_captioning([run], split, resources) for run, split in needed]
        with open_launcher(resources.workspace, resources) as launcher:
            extract(wanted, resources, launcher)
        keys = feature_needs([(each.runs[0], each.split) for each in wanted], resources)
        folders = [str(store.folder("features", key)) for key in keys]
        return Outcome(
            text="\n".join(folders) or "This model reads pixels: there is nothing to store."
        )


def doctor(
    studies: Sequence[str] = (),
    *,
    settings: Settings | None = None,
    profile: str | None = None,
    as_is: bool = False,
    workspace: Location = ".",
) -> Outcome:
    """Check all that a profile's studies need, and project their time and disk."""
    with (
        inside(workspace, profile, as_is) as resources,
        open_launcher(resources.workspace, resources) as launcher,
    ):
        checkup = examine(
            studies or resources.workspace.studies, as_settings(settings), resources, launcher
        )
        projection = checkup.projection
        found = {
            "passed": checkup.passed,
            "problems": [problem._asdict() for problem in checkup.problems],
            "skipped": checkup.skipped,
            "seconds": round(projection.seconds, 1) if projection else None,
            "bytes": round(projection.peak_bytes) if projection else None,
        }
        failed = ", ".join(dict.fromkeys(problem.check for problem in checkup.problems))
        error = UserError(f"Profile {resources.workspace.profile_name} is not ready: {failed}.")
        return Outcome(
            text=checkup_text(found, checkup.notes, projection),
            json=with_notes(found, *checkup.notes),
            error=error if failed else None,
        )


def evaluate(
    runs: str | Sequence[str],
    *,
    split: Split = "test",
    settings: Settings | None = None,
    profile: str | None = None,
    as_is: bool = False,
    workspace: Location = ".",
) -> Outcome:
    """Decode and score again: another split, beam or dataset, or several runs as an ensemble."""
    with ranks.joined(), inside(workspace, profile, as_is) as resources:
        members = find_ensemble(resources.store, runs)
        typed: Values = as_settings(settings)
        if profile:
            typed = data_of_profile(members, typed, resources.workspace)
        chosen, of_members = evaluation_settings(members, typed, resources)
        key, of_data = evaluate_split(members, split, chosen, resources)
        if not ranks.leading():
            return Outcome(text="", json=None)

        doubts = list(dict.fromkeys([*of_data, *of_members]))
        measured = measure_split(key, members[0], chosen, split, doubts, resources)
        found: dict[str, Any] = {"scores": {}, "signature": None}
        if measured:
            found = {"scores": measured.scores.scores, "signature": measured.scores.signature}
        path = document_path(resources.store, "predictions", key)
        return Outcome(
            text=evaluation_text(split, chosen.data.path, measured, doubts, path),
            json=with_notes(found),
        )


def import_run(
    path: Location,
    *,
    vocabulary: Location | None = None,
    settings: Settings | None = None,
    profile: str | None = None,
    workspace: Location = ".",
) -> Outcome:
    """Turn a checkpoint of Luo's toolkit, ORT, M2 or X-Transformer into a run."""
    with inside(workspace, profile) as resources:
        words = None if vocabulary is None else Path(vocabulary)
        run = import_weights(Path(path), words, as_settings(settings), resources)
        return Outcome(text=imported_text(run), json=with_notes({"run": run.id}))


def submit(
    runs: str | Sequence[str],
    *,
    coco: Location = "data/coco",
    name: str | None = None,
    out: Location = "results.zip",
    settings: Settings | None = None,
    as_is: bool = False,
    workspace: Location = ".",
) -> Outcome:
    """Caption val2014 and test2014, and write the zip that the COCO test server took."""
    with ranks.joined(), inside(workspace, None, as_is) as resources:
        note(CLOSED)
        members = find_ensemble(resources.store, runs)
        if Path(out).exists():
            raise UserError(f"{out} exists. Remove it, or name another file with --out.")
        name = name or members[0].model.replace("_", "")
        counts = caption_for_server(
            members, Path(coco), name, Path(out), as_settings(settings), resources
        )
        sizes = " and ".join(f"{count:,} of {part}" for part, count in counts.items())
        text = f"Wrote and validated {out}, with captions for {sizes}."
        return Outcome(text=text, json={} if ranks.leading() else None)


def _profile_of(model: str, workspace: Location) -> str | None:
    """Return the profile that a search's recipe names."""
    return RecipeFile.named(model, Path(workspace)).profile
