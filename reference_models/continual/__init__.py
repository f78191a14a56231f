"""Continual VQA: one trainer, and the methods that it runs."""
