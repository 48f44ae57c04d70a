"""Pretrained extractors and the memory-mapped feature store."""
