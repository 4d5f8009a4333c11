"""The one training loop, its engines, and saved models."""
