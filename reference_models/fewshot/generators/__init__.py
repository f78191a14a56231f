"""The few-shot methods that train nothing."""
