"""Continual VQA: UniVQA, one trainer, and the methods that it runs."""
