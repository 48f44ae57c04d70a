"""Times `bench report` on 100 runs. Run it in a workspace that has one finished sweep.

That sweep's first run is copied under 100 ids, each with learning curves of its own, into a
scratch workspace. The first rendering draws the plots, and the second finds them cached.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.experiment.table import StudyResult, Trained
from bench.store.keys import digest
from bench.store.records import Checkpoint, RunRecord, document_path
from bench.store.workspace import Workspace
from bench.workspace.scaffold import create_workspace

RUNS, ROWS = 100, 10


def fill(source: Workspace, target: Workspace) -> None:
    result = StudyResult.load(min(source.root.glob("reports/sweeps/*/result.json")))
    run = RunRecord.load(document_path(source.store, "runs", result.rows[0].runs[0]))
    rows = []
    for number in range(RUNS):
        keys = {name: digest(key, number) for name, key in run.checkpoints.items()}
        for name, key in run.checkpoints.items():
            phase = Checkpoint.load(document_path(source.store, "checkpoints", key))
            history = [{n: v + number for n, v in epoch.items()} for epoch in phase.history]
            phase = phase.model_copy(update={"history": history})
            phase.save(document_path(target.store, "checkpoints", keys[name]))
        copy = run.model_copy(update={"id": digest(number), "checkpoints": keys})
        copy.save(document_path(target.store, "runs", copy.id))
        source_of_row = Trained(
            model=run.model, stage=run.settings.stage, runs=[copy.id], budget=None
        )
        changes = {"source": source_of_row, "seeds": 1, "settings": {"x": number}, "stands_for": {}}
        rows.append(result.rows[0].model_copy(update=changes))
    for first in range(0, RUNS, ROWS):
        changes = {
            "name": f"s{first}",
            "rows": rows[first : first + ROWS],
            "claims": [],
            "verdicts": [],
            "examples": [],
        }
        result.model_copy(update=changes).save(target.root / f"reports/sweeps/s{first}/result.json")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        create_workspace(Path(folder))
        fill(Workspace.open(), Workspace.open(root=Path(folder)))
        for state in ("drawing the plots", "with the plots cached"):
            start = time.perf_counter()
            command = [sys.executable, "-m", "bench", "report"]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            print(f"{RUNS} runs, {state}: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
