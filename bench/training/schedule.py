"""Forwards to `bench.training.loop`."""

from bench.training.loop import best_epoch

__all__ = ["best_epoch"]
