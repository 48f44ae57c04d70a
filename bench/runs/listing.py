"""The store's runs as `bench runs` lists them."""

from collections import Counter, defaultdict
from typing import Any

from bench.config.overrides import flatten, short_name, shown
from bench.config.workspace import Workspace
from bench.registry import Models
from bench.runs.attempts import Attempt
from bench.runs.damage import Unreadable, damage_note, damaged_entries, read_records
from bench.runs.records import Run
from bench.storage.store import Store

DAMAGED = "damaged"


def list_runs(workspace: Workspace, profile: str | None) -> list[dict[str, Any]]:
    """Describe each run. `summary` has the settings in which it differs from most of its kind."""
    models = Models(workspace.root)
    store = workspace.store
    records = read_records(store)
    attempts = {attempt.run.id: attempt for attempt in records.attempts}
    every = records.finished + [attempt.run for attempt in records.attempts]
    runs = [run for run in every if profile in (None, run.profile)]
    settings = [run.settings.model_dump(mode="json") for run in runs]

    listed = []
    for run, nested, summary in zip(runs, settings, _summaries(runs, settings), strict=True):
        status, cause = _state(store, run, attempts.get(run.id))
        listed.append(
            {
                "run": run.id,
                "model": run.model,
                "profile": run.profile,
                "stage": run.settings.stage,
                "created": run.created,
                "status": status,
                "cause": cause,
                "outdated": run.is_outdated(models),
                "settings": nested,
                "scores": {} if status == DAMAGED else run.stored_scores(store),
                "summary": summary,
            }
        )
    for unreadable in records.unreadable:
        if profile is None or unreadable.outline.profile in ("", profile):
            listed.append(_described(unreadable))
    return listed


def _state(store: Store, run: Run, attempt: Attempt | None) -> tuple[str, str | None]:
    """Return a run's status, and its cause."""
    for error in damaged_entries(store, run).values():
        return DAMAGED, damage_note(run.id, error)
    if attempt is None:
        return "finished", None
    status = attempt.status(store)
    if status == "unfinished":
        return status, "It was stopped or killed. Its command resumes it."
    return status, None if status == "running" else attempt.cause or None


def _described(run: Unreadable) -> dict[str, Any]:
    return {
        "run": run.id,
        "model": run.outline.model,
        "profile": run.outline.profile,
        "stage": "",
        "created": run.outline.created,
        "status": DAMAGED,
        "cause": damage_note(run.id, run.error),
        "outdated": False,
        "settings": {},
        "scores": {},
        "summary": "",
    }


def _summaries(runs: list[Run], settings: list[dict[str, Any]]) -> list[str]:
    """Return, for each run, the settings that most runs of its model and profile do not have."""
    texts = [{name: shown(value) for name, value in flatten(each).items()} for each in settings]
    counts: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for run, values in zip(runs, texts, strict=True):
        for name, text in values.items():
            counts[run.model, run.profile, name][text] += 1
    usual = {key: counter.most_common(1)[0][0] for key, counter in counts.items()}

    summaries = []
    for run, values in zip(runs, texts, strict=True):
        unusual = [
            f"{short_name(name)}={text}"
            for name, text in values.items()
            if name != "stage" and text != usual[run.model, run.profile, name]
        ]
        summaries.append(" ".join(unusual))
    return summaries
