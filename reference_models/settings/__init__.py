"""The types of a run's settings. Their values are in `presets`."""
