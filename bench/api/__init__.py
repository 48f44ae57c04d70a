"""What `import bench` offers. The commands call these functions too.

`experiments.py` has `train`, `ablate` and `search`. It imports torch, which the others do without.
"""

from bench.api.frames import captions, costs, curves
from bench.api.runs import LoadedRun, load_run, results
from bench.api.scoring import ScoreResult, compare, score

__all__ = [
    "LoadedRun",
    "ScoreResult",
    "captions",
    "compare",
    "costs",
    "curves",
    "load_run",
    "results",
    "score",
]
