"""Rating biases that lean toward those of similar users and items, rather than toward zero."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, lsqr

from cier.models.base import Examples, Tensors


def fit_shared_biases(
    training: Examples, user_penalty: float, item_penalty: float, sharing: float
) -> Tensors:
    """One ridge regression, with the `biases` floor's facts as its result.

    A user's bias is a part of their own plus the mean of a part for each item that they reviewed.
    An item's is likewise its own, its reviewers' and its features'. `sharing` scales those means,
    and at 0 each known user and item has the floor's bias.
    """
    users, items = training.pairs.user_idx.numpy(), training.pairs.item_idx.numpy()
    features = np.unique(np.array(training.features, dtype=object), return_inverse=True)[1]
    by_user, by_item, by_feature = map(_one_hot, (users, items, features))

    def parts(owners: Any, penalty: float, *traits: Any) -> Any:
        own = sparse.eye_array(owners.shape[1]) / penalty**0.5
        means = sparse.diags_array(sharing / owners.sum(0))
        return sparse.hstack([own, *(means @ (owners.T @ trait) for trait in traits)])

    to_biases = sparse.block_diag(
        [parts(by_user, user_penalty, by_item), parts(by_item, item_penalty, by_user, by_feature)],
        format="csr",
    )
    # Multiplied out, the design would repeat an item's whole history in each of its rows.
    design = aslinearoperator(sparse.hstack([by_user, by_item])) @ aslinearoperator(to_biases)
    ratings = training.ratings.double()
    weights = lsqr(design, (ratings - ratings.mean()).numpy(), damp=1, atol=1e-8, btol=1e-8)[0]
    user, item = torch.from_numpy(to_biases @ weights).tensor_split([by_user.shape[1]])
    # The last of each is the average one, which UNSEEN indexes.
    return {
        "mean_rating": ratings.mean(),
        "penalties": torch.tensor([user_penalty, item_penalty]),
        "user_bias": torch.cat([user, user.mean()[None]]),
        "item_bias": torch.cat([item, item.mean()[None]]),
    }


def _one_hot(numbers: Any) -> Any:
    return sparse.csr_array((np.ones(len(numbers)), (np.arange(len(numbers)), numbers)))
