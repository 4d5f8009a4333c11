"""A rating as a distribution over the five stars, and as a word vector.

Equation numbers are those of CIER's paper.
"""

import torch
from torch import Tensor

# A backbone knows what these mean, while from the few low ratings in reviews it could hardly learn
# what a digit should do to a sentence. Saved cier-plus models depend on them.
RATING_WORDS = (" terrible", " bad", " okay", " good", " great")


def rating_distribution(ratings: Tensor) -> Tensor:
    """[rows, 5]: one-hot for a whole rating, split between its neighbours for a fractional one."""
    distance = (ratings[:, None] - torch.arange(1, 6, device=ratings.device)).abs()
    return torch.clamp(1 - distance, min=0)


def expected_rating(distribution: Tensor) -> Tensor:
    """Equation 2."""
    return distribution @ torch.arange(1.0, 6.0, device=distribution.device)


def soft_rating_embedding(distribution: Tensor, verbalizer_embeddings: Tensor) -> Tensor:
    """SR2WE, equation 3."""
    return distribution @ verbalizer_embeddings.float()


def smooth_ratings(distribution: Tensor, probability: float, generator: torch.Generator) -> Tensor:
    """Equation 5 with two neighbours, so only for ratings from 2 to 4."""
    draw, share = torch.rand(2, len(distribution), 1, generator=generator)
    has_neighbours = (distribution[:, [0, 4]] == 0).all(dim=1, keepdim=True)
    alpha = share * 2 / 3 * ((draw < probability) & has_neighbours)
    neighbours = distribution.roll(1, dims=1) + distribution.roll(-1, dims=1)
    return torch.lerp(distribution, neighbours / 2, alpha)
