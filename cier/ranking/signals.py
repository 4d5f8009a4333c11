"""What the table of who rated what says of each item, for a user with given ratings."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]

SIGNALS = ("popularity", "quality", "walk", "broad_taste", "taste", "narrow_taste")
QUALITY = SIGNALS.index("quality")
_TASTE_RANKS = 2, 8, 32  # the singular vectors behind each of the last three
# Ratings that say nothing, so that an item or a user with few stays near the average.
_ITEM_PRIOR, _USER_PRIOR = 5, 3


def taste_vectors(ratings: Any) -> Floats:
    """[items, rank]: correspondence analysis of who rated what, without its constant first axis."""
    from scipy.sparse.linalg import svds

    rated = (ratings > 0).astype(np.float64)
    of_users, of_items = (rated.sum(axis).clip(min=1) for axis in (1, 0))
    scaled = sparse.diags_array(of_users**-0.5) @ rated @ sparse.diags_array(of_items**-0.5)
    count = _TASTE_RANKS[-1] + 1
    if min(ratings.shape) > 2 * count and rated.nnz:
        _, strengths, axes = svds(scaled, count, tol=1e-3, rng=0)
    else:
        _, strengths, axes = np.linalg.svd(scaled.toarray(), full_matrices=False)
    kept = np.argsort(-strengths, kind="stable")[1:count]
    vectors: Floats = axes[kept].T * strengths[kept] * np.sqrt(of_items.sum() / of_items)[:, None]
    return np.ascontiguousarray(vectors, np.float32)


@dataclass(frozen=True, eq=False)
class Signals:
    ratings: Any  # a sparse [users, items] table, from 1 to 5
    vectors: Floats

    @cached_property
    def counts(self) -> Floats:
        return np.bincount(self.ratings.indices, minlength=len(self.vectors)).astype(np.float32)

    @cached_property
    def mean(self) -> float:
        return float(self.ratings.data.mean(dtype=np.float64))

    @cached_property
    def spread(self) -> float:
        return max(float(self.ratings.data.std()), 0.1)

    @cached_property
    def quality(self) -> Floats:
        """Each item's rating above the mean, in standard deviations."""
        above = self.ratings.sum(0) - self.counts * self.mean
        quality: Floats = above / (self.counts + _ITEM_PRIOR) / self.spread
        return quality

    def of(self, own: Any, items: Indices | slice = slice(None)) -> Floats:
        """[users, items, SIGNALS], for the users whose ratings are the rows of `own`."""
        liked = self._liked(own)
        shrunk = 1 / (liked.sum(1)[:, None] + _USER_PRIOR)
        walked = (liked @ self._to_users @ self._to_items)[:, items].toarray()
        shares = self.counts.clip(min=1)[items] / self.ratings.nnz
        tastes, vectors = (liked @ self.vectors) * shrunk, self.vectors[items]
        signals = np.broadcast_arrays(
            np.log(self.counts.clip(min=1)[items]),
            self.quality[items],
            np.log1p(walked * shrunk / shares),
            *(np.arcsinh(tastes[:, :rank] @ vectors[:, :rank].T) for rank in _TASTE_RANKS),
        )
        return np.stack(signals, axis=-1, dtype=np.float32)

    def pulls(self, own: Any, items: Indices) -> Floats:
        """[one user's items, `items`]: how often a walk from each of theirs ends at each other."""
        liked = self._liked(own)
        walks = self._to_users[liked.indices] @ self._to_items
        pulls: Floats = liked.data[:, None] * walks[:, items].toarray()
        return pulls

    def _liked(self, own: Any) -> Any:
        """A mean rating counts once, and the worst not at all."""
        liked = own.copy()
        liked.data = ((own.data - 1) / max(self.mean - 1, 1)) ** 2
        return liked

    @cached_property
    def _to_users(self) -> Any:
        return _steps(self.ratings.T)

    @cached_property
    def _to_items(self) -> Any:
        return _steps(self.ratings)


def _steps(links: Any) -> Any:
    """From each row, to any of its columns with equal chance."""
    steps = links.tocsr(copy=True)
    counts = np.diff(steps.indptr)
    steps.data = 1 / counts.repeat(counts).astype(np.float32)
    return steps
