"""What the users or items that are most like one say, which fills in a thin history."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

_NEIGHBOURS = 20
# Only those with the most rows can be neighbours, so that the cost does not grow with the data.
_MOST_CANDIDATES = 4_096


def candidates_among(rows: Tensor) -> Tensor:
    """`rows` counts those of each user, or of each item."""
    return rows.argsort(descending=True, stable=True)[:_MOST_CANDIDATES]


def neighbours_excess(
    own: Tensor, owners: Tensor, candidates: Tensor, tokens: Tensor, excess: Tensor, idf: Tensor
) -> Tensor:
    """[owners, vocabulary]: the mean excess of those whose words are nearest to each one's `own`.

    `tokens` and `excess` [candidates, kept] are the candidates' habits. Nobody is their own
    neighbour, and an owner without habits has none.
    """
    unit = normalize(excess * idf[tokens])
    wanted = normalize(own * idf).T.contiguous()
    cosines = embedding_bag(tokens, wanted, mode="sum", per_sample_weights=unit).T
    cosines = cosines.masked_fill(owners[:, None] == candidates, 0).clamp(min=0)
    closeness, nearest = cosines.topk(min(_NEIGHBOURS, len(candidates)))
    amounts = normalize(closeness.square(), p=1)[:, :, None] * excess[nearest]
    return torch.zeros_like(own).scatter_add_(1, tokens[nearest].flatten(1), amounts.flatten(1))
