"""Image files: opening them, their checksums, and their embeddings."""
