"""Which items a user is likely to choose and like: a conditional logit over a few signals.

It keeps nothing for a user but their ratings, so one who comes later is served like the others.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors import safe_open
from safetensors.numpy import save
from scipy import sparse

from cier.ranking.signals import QUALITY, SIGNALS, Floats, Signals, taste_vectors

# The weights where few ratings say otherwise, and how hard they are held there.
_USUAL_WEIGHTS = np.array([1.0, 0.5, 1.0, 0.5, 0.5, 0.3])
_PENALTY = 2.0
# However little people's choices follow ratings, a shop should prefer what they would enjoy.
_LEAST_QUALITY_WEIGHT = 0.3
# On the personal signals. It costs a twentieth of the hits, and brings a third more items to light.
_STRESS = np.array([1, 1, 1.3, 1.3, 1.3, 1.3])
_LIKED = 3.5
_HIDDEN_SHARE = 1 / 8
_MOST_FITTED_USERS, _MOST_RIVALS = 1_000, 2_000
_SCORES_AT_ONCE = 2**21


@dataclass(frozen=True, eq=False)
class ChoiceModel:
    users: dict[str, int]
    items: dict[str, int]
    signals: Signals
    weights: Floats

    @classmethod
    def fit(cls, rows: pl.DataFrame) -> ChoiceModel:
        """From `user`, `item` and `rating`. Of a repeated pair, the first rating stands."""
        rows = rows.unique(["user", "item"], keep="first", maintain_order=True)
        users, items = (
            _numbered(rows[name].unique(maintain_order=True)) for name in ("user", "item")
        )
        places = rows["user"].replace_strict(users), rows["item"].replace_strict(items)
        ratings = sparse.csr_array(
            (rows["rating"].to_numpy().astype(np.float32), [each.to_numpy() for each in places]),
            (len(users), len(items)),
        )
        return cls(users, items, Signals(ratings, taste_vectors(ratings)), _fit_weights(ratings))

    def to_bytes(self) -> bytes:
        ratings = self.signals.ratings
        parts = {name: getattr(ratings, name) for name in ("data", "indices", "indptr")}
        ids = json.dumps([list(self.users), list(self.items)])
        return save(
            parts | {"vectors": self.signals.vectors, "weights": self.weights}, {"ids": ids}
        )

    @classmethod
    def open(cls, path: Path) -> ChoiceModel:
        with safe_open(path, "numpy") as file:
            users, items = map(_numbered, json.loads(file.metadata()["ids"]))
            parts = tuple(map(file.get_tensor, ("data", "indices", "indptr")))
            ratings = sparse.csr_array(parts, (len(users), len(items)))
            signals = Signals(ratings, file.get_tensor("vectors"))
            return cls(users, items, signals, file.get_tensor("weights"))

    @property
    def star(self) -> float:
        """What one more star of rating adds to a score."""
        return float(self.weights[QUALITY]) / self.signals.spread

    def ratings_of(self, user: str) -> dict[str, float]:
        if user not in self.users:
            return {}
        row, names = self.signals.ratings[[self.users[user]]], self._names
        return {names[i]: float(rating) for i, rating in zip(row.indices, row.data, strict=True)}

    def scores(self, histories: Sequence[Mapping[str, float]]) -> Iterator[Floats]:
        """Each user's log-odds for every item, from their ratings of items."""
        size = max(1, _SCORES_AT_ONCE // len(self.items))
        for start in range(0, len(histories), size):
            yield from self.signals.of(self._table(histories[start : start + size])) @ self.weights

    def reasons(
        self, history: Mapping[str, float], items: Sequence[str], count: int
    ) -> list[list[str]]:
        """For each of these items, those of the user's own that lead to it most."""
        table, names = self._table([history]), self._names
        places = np.array([self.items.get(item, 0) for item in items], dtype=int)
        pulls = self.signals.pulls(table, places) * [item in self.items for item in items]
        # Nobody is told that an item follows from one that they disliked.
        pulls *= table.data[:, None] >= min(self.signals.mean, _LIKED)
        return [
            [names[table.indices[row]] for row in np.argsort(-own)[:count] if own[row] > 0]
            for own in pulls.T
        ]

    @cached_property
    def _names(self) -> list[str]:
        return list(self.items)

    def _table(self, histories: Sequence[Mapping[str, float]]) -> Any:
        rated = [
            (row, self.items[item], rating)
            for row, history in enumerate(histories)
            for item, rating in history.items()
            if item in self.items
        ]
        rows, columns, ratings = np.array(rated).reshape(-1, 3).T
        places = rows.astype(int), columns.astype(int)
        return sparse.csr_array((ratings, places), (len(histories), len(self.items)), np.float32)


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(names)}


def _fit_weights(ratings: Any) -> Floats:
    """Those that best find, from the other ratings, the good ones of a share that is hidden."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    random, shown = np.random.default_rng(0), ratings.copy()
    shown.data *= random.random(ratings.nnz) >= _HIDDEN_SHARE
    shown.eliminate_zeros()
    wanted = (ratings - shown) >= ratings.data.mean(dtype=np.float64)
    users = random.permutation(np.flatnonzero(wanted.sum(1)))[:_MOST_FITTED_USERS]
    if not (len(users) and shown.nnz):
        return _USUAL_WEIGHTS.astype(np.float32)

    # Of many items, a sample stands for the rest: each counts as often as it stands in.
    chosen = np.unique(wanted[users].indices)
    chosen = random.permutation(chosen)[:_MOST_RIVALS]
    others = random.permutation(np.setdiff1d(np.arange(ratings.shape[1]), chosen))
    items = np.concatenate([chosen, others[:_MOST_RIVALS]])
    stands_for = np.where(
        np.arange(len(items)) < len(chosen), 1, max(1, len(others) / _MOST_RIVALS)
    )
    offsets = np.where(shown[users][:, items].toarray() > 0, -1e4, np.log(stands_for))
    choices = wanted[users][:, items].toarray()
    of_shown = Signals(shown, taste_vectors(shown))
    parts = np.array_split(users, 1 + len(users) * ratings.shape[1] // _SCORES_AT_ONCE)
    signals = np.concatenate([of_shown.of(shown[part], items) for part in parts])
    signals = signals.reshape(-1, len(SIGNALS))

    def loss(weights: Floats) -> tuple[float, Floats]:
        logs = log_softmax(
            (signals @ weights.astype(np.float32)).reshape(choices.shape) + offsets, 1
        )
        errors = np.exp(logs) * choices.sum(1, keepdims=True) - choices
        gaps = weights - _USUAL_WEIGHTS
        return (
            _PENALTY * gaps @ gaps - logs[choices].sum(),
            2 * _PENALTY * gaps + errors.astype(np.float32).ravel() @ signals,
        )

    bounds = [(_LEAST_QUALITY_WEIGHT * (name == "quality"), None) for name in SIGNALS]
    found = minimize(loss, _USUAL_WEIGHTS, jac=True, bounds=bounds, options={"ftol": 1e-6})
    return np.asarray(found.x * _STRESS, np.float32)
