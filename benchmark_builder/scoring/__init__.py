"""Reads predictions and scores them. Per-question statistics are kept apart from their aggregation."""
