"""Forwards to `bench.features.attributes`."""

from bench.features.attributes import attribute_words, train_predictor

__all__ = ["attribute_words", "train_predictor"]
