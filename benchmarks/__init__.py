"""Benchmarks. docs/speed.md has their method and the current figures."""
