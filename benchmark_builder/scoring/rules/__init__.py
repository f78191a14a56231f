"""The rules that give an answer its score."""
