"""Studies, and three of the four steps that carry one out: `expand`, `execute` and `measure`.

The fourth, `render`, is in `bench.reporting`. `bench/api/experiments.py` calls all four in order.
"""
