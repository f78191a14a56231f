"""Question generators."""
