"""Each user's top items, scored against the items that the user went on to review."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy.sparse import csr_array

from cier.metrics.ranking import TOP, ranking_metrics
from cier.ranking.choice import ChoiceModel
from cier.sentiment.als import Factors, Ratings

_SCORES_AT_ONCE = 2**23


def as_sets(ratings: Ratings, shape: tuple[int, int]) -> csr_array:
    """Each user's items."""
    places = ratings.users.numpy(), ratings.items.numpy()
    return csr_array((np.ones(len(ratings.users), dtype=bool), places), shape)


def popularity(ratings: Ratings, shape: tuple[int, int]) -> Factors:
    counts = torch.bincount(ratings.items, minlength=shape[1])
    return Factors(torch.ones(shape[0], 1), counts[:, None].float())


@torch.inference_mode()
def evaluate(factors: Factors, truth: csr_array, seen: csr_array | None) -> dict[str, float]:
    """Over the users with true items. One without factors gets an empty list, as in Spark."""
    relevant = np.diff(truth.indptr)
    users = np.flatnonzero(relevant)
    items = factors.items.any(dim=1).nonzero().squeeze(1)
    vectors = factors.items[items].T.contiguous()
    seen = None if seen is None else seen[:, items.numpy()]
    hits = np.zeros((len(users), TOP), dtype=bool)
    listed = (
        np.flatnonzero(factors.users[torch.from_numpy(users)].any(dim=1))
        if len(items)
        else users[:0]
    )
    size = max(1, _SCORES_AT_ONCE // max(1, len(items)))
    scores_of_all = torch.empty(min(size, len(listed)), len(items))
    for start in range(0, len(listed), size):
        rows = listed[start : start + size]
        own = factors.users[torch.from_numpy(users[rows])]
        scores = torch.mm(own, vectors, out=scores_of_all[: len(rows)])
        if seen is not None:
            scores[tuple(map(torch.as_tensor, seen[users[rows]].nonzero()))] = -torch.inf
        best, places = scores.topk(min(TOP, len(items)))
        top = items[places].numpy()
        is_true = truth[users[rows].repeat(top.shape[1]), top.ravel()].reshape(top.shape)
        hits[rows, : top.shape[1]] = is_true & best.isfinite().numpy()
    return ranking_metrics(hits, relevant[users])


def evaluate_choices(
    choices: ChoiceModel, truth: Mapping[str, Sequence[str]], leaves_out_seen: bool
) -> dict[str, float]:
    """The same for the choice model. `truth` has each user's true items."""
    histories, hits = list(map(choices.ratings_of, truth)), np.zeros((len(truth), TOP), dtype=bool)
    users = zip(truth.values(), histories, choices.scores(histories), strict=True)
    for row, (wanted, history, scores) in enumerate(users):
        if leaves_out_seen:
            scores[[choices.items[item] for item in history]] = -np.inf
        best, places = torch.from_numpy(scores).topk(min(TOP, len(scores)))
        top = places[best.isfinite()].numpy()
        hits[row, : len(top)] = np.isin(top, [choices.items.get(item, -1) for item in wanted])
    return ranking_metrics(hits, np.array(list(map(len, truth.values()))))
