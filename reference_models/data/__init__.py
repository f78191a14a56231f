"""A manifest's questions as the samples that a model may see."""
