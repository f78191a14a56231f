"""Reads predictions, and joins them to the questions of a manifest."""
