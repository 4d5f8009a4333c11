"""The mean rating, and a regularised bias for each user and each item."""

from typing import NamedTuple

import torch
from torch import Tensor

from cier.models.base import Examples, Pairs, Tensors

_ROUNDS = 60
# The ends of the range in which a penalty is sought.
_PENALTIES = 0.01, 10_000.0


class Side(NamedTuple):
    """The users, or the items."""

    owners: Tensor  # of each training row
    penalty: float  # acts as that many further ratings with no bias
    biases: Tensor


class FittedBiases(NamedTuple):
    mean: Tensor
    user: Side
    item: Side


def fit_biases(
    training: Examples, user_penalty: float | None = None, item_penalty: float | None = None
) -> FittedBiases:
    """Alternating least squares.

    A penalty that is not given is the noise's variance over the biases', by MacKay's updates.
    """
    mean = training.ratings.double().mean()
    unexplained = training.ratings.double() - mean
    owners, given = (training.pairs.item_idx, training.pairs.user_idx), (item_penalty, user_penalty)
    counts = [each.bincount().double() for each in owners]
    penalties = [4.0 if penalty is None else penalty for penalty in given]
    biases = [count * 0 for count in counts]
    freedom = [0.0, 0.0]  # the effective number of biases on each side
    for _ in range(_ROUNDS):
        for side, own in enumerate(owners):
            unexplained += biases[side][own]
            biases[side] = own.bincount(unexplained) / (counts[side] + penalties[side])
            unexplained -= biases[side][own]
        for side in (0, 1):
            # The other side's biases absorb a share of what each rating says.
            informative = counts[side] * (1 - freedom[1 - side] / len(unexplained))
            freedom[side] = float((informative / (informative + penalties[side])).nansum())
        noise = unexplained.square().sum() / max(len(unexplained) - sum(freedom), 1)
        for side in (0, 1):
            if given[side] is None:
                ratio = noise * freedom[side] / biases[side].square().sum()
                penalties[side] = float(ratio.nan_to_num(_PENALTIES[1]).clamp(*_PENALTIES))
    item, user = map(Side, owners, penalties, biases, strict=True)
    return FittedBiases(mean, user, item)


def rate_by_biases(facts: Tensors, pairs: Pairs) -> Tensor:
    user, item = facts["user_bias"], facts["item_bias"]
    return facts["mean_rating"] + user[pairs.user_idx] + item[pairs.item_idx]


def biases_with_newcomers(facts: Tensors, rows: Examples) -> Tensors:
    """`user_bias` and `item_bias`, each with its new owners before the last, which is UNSEEN's.

    The others stay as they are. Models of format 1 kept no penalties, and had the default ones.
    """
    penalties = facts.get("penalties", torch.tensor([15.0, 10.0]))
    owners = {"user_bias": rows.pairs.user_idx, "item_bias": rows.pairs.item_idx}
    known, biases = {name: len(facts[name]) - 1 for name in owners}, {}
    for name, own in owners.items():
        new = max(0, int(own.max()) + 1 - known[name])
        biases[name] = torch.cat([facts[name], facts[name][-1].expand(new)])
    for (name, own), penalty in zip(owners.items(), penalties, strict=True):
        errors = rows.ratings - facts["mean_rating"] - sum(biases[k][v] for k, v in owners.items())
        size = len(biases[name])
        shifts = own.bincount(errors, size) / (own.bincount(minlength=size) + penalty).clamp(min=1)
        biases[name][known[name] :] += shifts[known[name] :]
    return biases
