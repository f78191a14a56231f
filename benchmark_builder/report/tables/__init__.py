"""The results table, and its formats."""
