"""Rows that repeat one review, as a shop does for each variant of a product.

A history counts a review once. Otherwise a training row would read its own text in a copy, and a
model would learn that users say exactly what they have said before.
"""

import torch
from torch import Tensor

from cier.models.base import UNSEEN, Examples


def originals(rows: Examples, owners: Tensor) -> Tensor:
    """For each row, the first of its owner's in which the same user wrote the same sentence."""
    first: dict[tuple[int, int, str], int] = {}
    reviews = zip(owners.tolist(), rows.pairs.user_idx.tolist(), rows.explanations, strict=True)
    found = [first.setdefault(own, row) if own[-1] else row for row, own in enumerate(reviews)]
    return torch.tensor(found, dtype=torch.long)


def without_copies(rows: Examples, owners: Tensor) -> Tensor:
    """`owners`, with UNSEEN for each row that repeats an earlier one of theirs."""
    return owners.where(originals(rows, owners) == torch.arange(len(owners)), UNSEEN)
