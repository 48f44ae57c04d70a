"""Step 4, `render`: results as pages, exports and text. It reads the store, and needs no torch."""
