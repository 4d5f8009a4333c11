"""A pretrained causal language model, run without padding or a repeated prompt."""
