"""Tokenizers, vocabularies that grow task by task, and the phrases of scene graphs."""
