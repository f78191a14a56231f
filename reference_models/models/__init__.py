"""The VQA models that continual methods train. `continual/run.py` lists them."""
