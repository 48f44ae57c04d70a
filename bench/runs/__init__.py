"""Work on finished runs: evaluating, importing and sharing them, and finding unused ones."""
