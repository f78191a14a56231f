"""Meta-training, pretraining, and the adaptation to an episode."""
