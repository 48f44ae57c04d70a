"""Reproduce and ablate the CPTR and FPDT image-captioning papers."""
