"""Forwards to `bench.metrics.spice`."""

from bench.metrics.spice import JARS, SpiceJar

__all__ = ["JARS", "SpiceJar"]
