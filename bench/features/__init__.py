"""The suppliers of a model's inputs, and the memory-mapped store of their features."""
