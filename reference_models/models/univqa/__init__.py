"""UniVQA, the CLOVE paper's model."""
