"""Reading the checkpoints that other toolkits have written, as weights of our models."""
