"""Studies, grids and the DVC stages."""
