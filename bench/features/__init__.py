"""The registry of encoders, the importers, and the memory-mapped feature store."""
