"""The few-shot question generation benchmarks. `pipelines.py` holds all three; the other modules are their steps."""
