"""Tables and HTML pages. Nothing here imports torch."""
