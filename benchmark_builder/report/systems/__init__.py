"""Finds, scores and labels the systems of a report, and decides which of them may stand together."""
