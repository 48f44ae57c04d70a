"""A rehearsal of `dvc repro` with the `paper` profile, on data of COCO's size (Linux)."""
