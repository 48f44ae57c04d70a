"""Choosing where a command's jobs run."""

from contextlib import closing

from bench.config.params import MAX_JOBS
from bench.errors import UserError, unknown
from bench.launch import ranks
from bench.launch.job import Launcher
from bench.launch.local import LocalLauncher
from bench.store.workspace import Workspace


def open_launcher(
    workspace: Workspace, resources: object, jobs: int | None = None, name: str | None = None
) -> closing[Launcher]:
    """Return the launcher to use in a `with` block. `params.yaml` gives the defaults.

    `resources` is what each job's steps are called with.
    """
    if ranks.launched():
        raise UserError(
            "Under torchrun, use train, evaluate or submit. "
            "Sweeps spread over GPUs with --jobs, and over nodes with --launcher slurm."
        )
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise UserError(f"jobs is {jobs:,}, and must be from 1 to {MAX_JOBS:,}.")
    jobs = jobs or workspace.profile.jobs
    name = name or workspace.params.launcher
    if name == "local":
        return closing(LocalLauncher(resources, jobs))
    if name == "slurm":
        from bench.launch.slurm import SlurmLauncher

        return closing(SlurmLauncher(workspace, resources, jobs))
    raise unknown("launcher", name, ["local", "slurm"])
