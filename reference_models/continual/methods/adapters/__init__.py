"""The methods that work on a model's LoRA adapters."""
