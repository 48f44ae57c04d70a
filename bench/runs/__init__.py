"""Keys, run records, and carrying a run from settings to scores."""
