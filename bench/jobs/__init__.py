"""Running many runs: in this process, in worker processes, or on a Slurm cluster."""
