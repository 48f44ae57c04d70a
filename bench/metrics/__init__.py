"""The metrics, one to a file, and the files that they score. Nothing here imports torch."""
