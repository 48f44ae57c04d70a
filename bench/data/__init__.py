"""Dataset readers, the manifest, the vocabulary and the demo scenes."""
