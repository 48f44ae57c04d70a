"""Forwards to `bench.launch.launchers`."""

from bench.launch.launchers import LocalLauncher

__all__ = ["LocalLauncher"]
