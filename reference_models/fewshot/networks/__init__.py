"""The few-shot paper's networks, each in its own file, with their shared layers and the beam search."""
