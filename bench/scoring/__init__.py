"""The official metrics and the SCST reward. Nothing here imports torch."""
