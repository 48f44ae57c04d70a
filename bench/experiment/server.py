"""Scores that the COCO test server gave to our runs. They are kept in `ablations/server/`."""

from collections.abc import Sequence
from pathlib import Path

from bench.store.files import Document, Format
from bench.store.records import RunRecord
from bench.store.workspace import Workspace


class ServerResult(Document):
    FORMAT = Format("server")

    label: str
    profile: str
    runs: list[str]
    scores: dict[str, dict[str, float]]
    """By "c5" and "c40"."""


def save_server_scores(
    workspace: Workspace, runs: Sequence[RunRecord], scores: dict[str, dict[str, float]]
) -> Path:
    """Add to what is known of these runs, since c5 and c40 may come in two files."""
    ids = sorted(run.id for run in runs)
    path = workspace.ablations / "server" / f"{'-'.join(key[:8] for key in ids[:20])}.json"
    known = ServerResult.load(path).scores if path.exists() else {}
    label = " + ".join(dict.fromkeys(run.model for run in runs))
    label += f", ensemble of {len(runs)}" if runs[1:] else ""
    ServerResult(label=label, profile=runs[0].profile, runs=ids, scores=known | scores).save(path)
    return path


def server_results(workspace: Workspace, profile: str) -> list[ServerResult]:
    results = map(ServerResult.load, sorted(workspace.ablations.glob("server/*.json")))
    return [result for result in results if result.profile == profile]
