"""Checks before a long run, and the projection of its cost."""
