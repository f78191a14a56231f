"""A run's folder: its record, and the inputs that its numbers depend on."""
