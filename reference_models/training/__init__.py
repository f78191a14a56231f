"""The training loop that all models share, and the log of its losses and costs."""
