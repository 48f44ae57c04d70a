"""Atomic files, versioned documents and the content-addressed store."""
