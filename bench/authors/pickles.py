"""Forwards to `bench.authors.files`."""

from bench.authors.files import read_weights

__all__ = ["read_weights"]
