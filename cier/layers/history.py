"""Each user's or item's training rows."""

import torch
from torch import Tensor

from cier.models.base import UNSEEN


def spans(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """For spans of these lengths laid end to end: each element's span, and its place in it."""
    span = torch.repeat_interleave(lengths)
    return span, torch.arange(len(span)) - (lengths.cumsum(0) - lengths)[span]


class History:
    def __init__(self, owners: Tensor, originals: Tensor | None = None) -> None:
        """`owners` holds each training row's user, or each one's item.

        Rows that share one of `originals` count as that one row. A row of UNSEEN is nobody's.
        """
        originals = torch.arange(len(owners)) if originals is None else originals
        distinct = originals[owners != UNSEEN].unique()
        order = owners[distinct].argsort(stable=True)
        by_owner, self.counts = distinct[order], owners[distinct].bincount()
        places = torch.zeros_like(originals).index_put_((by_owner,), spans(self.counts)[1])
        self._place = places[originals]  # among its owner's rows
        # An unseen owner comes last, with as many rows as a typical one, drawn from everyone's.
        typical = self.counts.median()
        anyones = distinct[torch.arange(int(typical)) * len(distinct) // typical]
        self._rows = torch.cat([by_owner, anyones])
        self._lengths = torch.cat([self.counts, typical[None]])
        self._starts = self._lengths.cumsum(0) - self._lengths

    def rows(
        self, owners: Tensor, without: Tensor | None = None, limit: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Each owner's first `limit` rows, end to end, and how many each has.

        `without` names, for each owner, one row of theirs to leave out.
        """
        owners = torch.where(owners == UNSEEN, len(self.counts), owners)
        lengths = self._lengths[owners] - int(without is not None)
        if limit is not None:
            lengths = lengths.clamp(max=limit)
        span, place = spans(lengths)
        if without is not None:
            place += place >= self._place[without][span]
        return self._rows[self._starts[owners][span] + place], lengths
