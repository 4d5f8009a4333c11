"""Which items to recommend: what a user is likely to choose, and how they would rate it."""

from typing import Literal

# `choice` takes both into account.
RankedBy = Literal["choice", "rating", "popularity"]
CHOICES = "choices.safetensors"  # the choice model, in a saved model's folder
