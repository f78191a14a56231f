"""VQACL: ten tasks by question type, and five groups by what an image shows."""
