"""The models that continual methods train. `continual/run.py` lists them."""
