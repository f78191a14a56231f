"""Few-shot question generation: the models, their two trainers, and adaptation to episodes."""
