"""Reading caption files: datasets, references and predictions."""
