"""Blind baselines: predictions that are made without the image."""
