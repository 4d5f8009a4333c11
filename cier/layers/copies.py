"""Rows that repeat one review, as a shop does for each variant of a product.

A history counts a review once. Otherwise a training row would read its own text in a copy, and a
model would learn that users say exactly what they have said before.
"""

from collections.abc import Hashable, Iterable

import torch
from torch import Tensor

from cier.models.base import UNSEEN, Examples


def originals(rows: Examples) -> tuple[Tensor, Tensor]:
    """For each row, the first of its user's, and of its item's, that holds the same review."""
    reviews = zip(rows.pairs.user_idx.tolist(), rows.explanations, strict=True)
    of_user = _firsts(own if own[1] else row for row, own in enumerate(reviews))
    return of_user, _firsts(zip(rows.pairs.item_idx.tolist(), of_user.tolist(), strict=True))


def without_copies(owners: Tensor, originals: Tensor) -> Tensor:
    """`owners`, with UNSEEN for each row that repeats an earlier one of theirs."""
    return owners.where(originals == torch.arange(len(owners)), UNSEEN)


def _firsts(keys: Iterable[Hashable]) -> Tensor:
    first: dict[Hashable, int] = {}
    found = [first.setdefault(key, row) for row, key in enumerate(keys)]
    return torch.tensor(found, dtype=torch.long)
