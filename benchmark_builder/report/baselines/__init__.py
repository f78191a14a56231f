"""Blind baselines are predictions that are made without the image."""
