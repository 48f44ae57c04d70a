"""`bench search`, with Optuna. A folder of that name would hide the function `bench.search`.

`space.py` checks and names a search, `trials.py` runs it, and `winner.py` sets the best trial
against the default on fresh seeds.
"""
