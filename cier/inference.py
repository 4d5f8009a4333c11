"""A trained model's ratings and explanations for pairs."""

import torch
from torch import Tensor

from cier.errors import UserError
from cier.models.base import Pairs, Recommender
from cier.progress import Listener, Progress, ignore


@torch.inference_mode()
def predict(
    model: Recommender, pairs: Pairs, listener: Listener = ignore, forced: Tensor | None = None
) -> tuple[list[float], list[str]]:
    """Ratings from 1 to 5 and explanations; an empty list for what the model does not give.

    With `forced` ratings, the explanations are of those. `prepare_inference` must have been called.
    """
    ratings: list[float] = []
    explanations: list[str] = []
    listener(Progress("infer", 0, len(pairs)))
    size = model.config.inference_batch_size
    for start in range(0, len(pairs), size):
        rows = slice(start, start + size)
        predicted, texts = model.predict(pairs[rows], None if forced is None else forced[rows])
        if predicted is not None:
            if not predicted.isfinite().all():
                raise UserError("The model predicted a rating that is not a number.")
            ratings += predicted.clamp(1, 5).tolist()
        explanations += texts or []
        listener(Progress("infer", min(start + size, len(pairs)), len(pairs)))
    return ratings, explanations
