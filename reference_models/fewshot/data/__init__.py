"""Samples as the few-shot networks' tasks, words and tensors."""
