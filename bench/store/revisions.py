"""Revision numbers of the code that computes each link in the chain of keys.

Raise one when the same inputs would give another result. That changes its keys and all later
ones, so nothing stale is reused. `tests/test_golden.py` fails when behaviour moves and the number
does not. A built-in model's own revision is in its recipe.
"""

REVISIONS = {
    "demo": 1,  # the generated scenes
    "data": 1,  # reading, ordering and tokenizing
    "vit": 1,
    "detector": 1,
    "imported": 1,
    "cnn": 1,
    "attributes": 1,
    "relations": 1,
    "caption_graphs": 1,  # the light parser, and the numbering of nodes
    "xe": 1,  # the vocabulary, batches, shared layers, the loop and its validation
    "scst": 1,
    "decode": 1,
    "score": 2,
}
