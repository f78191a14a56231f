"""The two CLOVE settings. `scene.py` and `function.py` are the pipelines; the other modules are their steps."""
