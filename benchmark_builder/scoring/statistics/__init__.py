"""Confidence intervals and significance tests, from the statistics of single questions."""
