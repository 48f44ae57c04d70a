"""Where and how work runs: devices, ranks, worker processes, Slurm, and stopping."""
