"""Forwards to `bench.metrics.spice`."""

from bench.metrics.spice import write_caption_graphs

__all__ = ["write_caption_graphs"]
