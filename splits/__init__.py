"""Recipes and their tables. This file only lets the folder ship as `benchmark_builder.splits`."""
