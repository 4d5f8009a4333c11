"""A trained model's ratings and explanations for pairs."""

from cier.decoding import greedy_decode
from cier.models.base import Pairs, Recommender
from cier.progress import Listener, Progress, ignore


def predict(
    model: Recommender, pairs: Pairs, listener: Listener = ignore
) -> tuple[list[float], list[str]]:
    """`model.prepare_inference` must have been called."""
    ratings: list[float] = []
    explanations: list[str] = []
    size = model.config.inference_batch_size
    listener(Progress("infer", 0, len(pairs)))
    for start in range(0, len(pairs), size):
        predicted, state = model.start(pairs[start : start + size])
        ratings += predicted.tolist()
        explanations += model.texts(greedy_decode(state, model.eos, model.dimensions.max_tokens))
        del state  # frees this cache before the next is made
        listener(Progress("infer", len(ratings), len(pairs)))
    return ratings, explanations
