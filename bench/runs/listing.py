"""The store's runs as `bench runs` lists them."""

from collections import Counter, defaultdict
from typing import Any

from bench.config.overrides import flatten, short_name, shown
from bench.config.workspace import Workspace
from bench.registry import Models
from bench.runs.attempts import all_attempts
from bench.runs.records import all_runs


def list_runs(workspace: Workspace, profile: str | None) -> list[dict[str, Any]]:
    """`summary` has the settings in which a run differs from most of its model and profile."""
    models = Models(workspace.root)
    store = workspace.store
    attempts = {attempt.run.id: attempt for attempt in all_attempts(store)}
    states = {
        key: _state(attempt.status(store), attempt.cause) for key, attempt in attempts.items()
    }
    every = all_runs(store) + sorted((a.run for a in attempts.values()), key=lambda r: r.created)
    runs = [run for run in every if profile in (None, run.profile)]
    settings = [run.settings.model_dump(mode="json") for run in runs]
    texts = [{name: shown(value) for name, value in flatten(s).items()} for s in settings]
    counts: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for run, values in zip(runs, texts, strict=True):
        for name, text in values.items():
            counts[run.model, run.profile, name][text] += 1
    usual = {key: counter.most_common(1)[0][0] for key, counter in counts.items()}
    return [
        {
            "run": run.id,
            "model": run.model,
            "profile": run.profile,
            "stage": run.settings.stage,
            "created": run.created,
            **states.get(run.id, _state("finished", "")),
            "outdated": run.is_outdated(models),
            "settings": nested,
            "scores": run.stored_scores(store),
            "summary": " ".join(
                f"{short_name(name)}={text}"
                for name, text in values.items()
                if name != "stage" and text != usual[run.model, run.profile, name]
            ),
        }
        for run, nested, values in zip(runs, settings, texts, strict=True)
    ]


def _state(status: str, cause: str) -> dict[str, str | None]:
    causes = {"unfinished": "It was stopped or killed. Its command resumes it.", "running": ""}
    return {"status": status, "cause": causes.get(status, cause) or None}
