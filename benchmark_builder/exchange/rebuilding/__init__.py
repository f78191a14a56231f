"""`cvb build`, which builds from a recipe, or again from what a manifest has recorded."""
