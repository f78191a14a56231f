"""Files that the models read and write: JSON, checkpoints, checksums, and pretrained models."""
