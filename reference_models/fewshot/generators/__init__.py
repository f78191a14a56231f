"""The question generators: a trained network, the nearest support question, or a vision-language model."""
