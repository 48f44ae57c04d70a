"""A hyperparameter search with Optuna.

`space.py` checks and names it, `supervision.py` sends out the workers of `trials.py`, and
`winner.py` sets the best trial against the default on fresh seeds.
"""
