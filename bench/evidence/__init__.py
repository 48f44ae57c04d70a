"""Intervals, paired tests and verdicts. Arrays go in, and numbers come out."""
