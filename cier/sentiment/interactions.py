"""The study's data, and its division into kept, hidden and held-out ratings."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import polars as pl
from pydantic import Field, PositiveInt

from cier.config import Config
from cier.data.reviews import Reviews
from cier.errors import UserError
from cier.preparing.cleaning import Sieve, copy_groups, numbered
from cier.preparing.splitting import fill
from cier.sentiment.texts import Reads, classifier_texts

_FEWEST_ROWS = 20


class StudyProtocol(Config):
    """The same for every row of the tables."""

    reads: Reads = "headline"
    seeds: int = Field(default=5, ge=1, le=100)
    test_share: float = Field(default=0.2, gt=0, lt=1)
    hidden_share: float = Field(default=0.4, gt=0, lt=1)  # of what is not test
    validation_share: float = Field(default=0.15, gt=0, lt=1)  # of what is still rated
    max_rows: PositiveInt | None = None


class Role(IntEnum):
    KEPT = 0
    VALIDATION = 1  # kept too, once it has chosen the epoch and the ALS settings
    HIDDEN = 2
    TEST = 3


@dataclass(frozen=True, eq=False)
class Interactions:
    # user, item, rating, reading (what a classifier gets, or null) and group (of copies).
    table: pl.DataFrame
    dropped: Mapping[str, int]

    def describe(self) -> str:
        dropped = "; ".join(f"{reason}: {count:,}" for reason, count in self.dropped.items())
        return f"{len(self.table):,} ratings. Dropped: {dropped or 'none'}."

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.table.write_csv().encode()).hexdigest()


def interactions_of(
    reviews: Reviews, protocol: StudyProtocol, min_core: int | None
) -> Interactions:
    sieve = Sieve.of(reviews)
    sieve.drop("the rating was filled in", pl.col("filled"))
    sieve.drop_unrated()
    sieve.merge_pairs()
    if min_core:
        sieve.keep_core(min_core)
    if protocol.max_rows:
        # User by user, since a random few rows would share none.
        users = numbered(sieve.rows, "user")
        order = np.random.default_rng(0).permutation(len(users))[users].argsort(kind="stable")
        sieve.drop("past max_rows", pl.Series(order.argsort() >= protocol.max_rows))
    sieve.require(_FEWEST_ROWS, "Give more reviews, or a lower --min-core.")
    rows = sieve.rows.with_columns(classifier_texts(sieve.rows, protocol.reads))
    table = rows.select("user", "item", rating="stars", reading="reading").with_columns(
        group=copy_groups(rows, pl.coalesce("text", "explanation", "reading")),
    )
    return Interactions(table, sieve.reasons)


def roles_of(groups: np.ndarray, protocol: StudyProtocol, seed: int) -> np.ndarray:
    """The test rows first, then the hidden ones. Copies of a review share a role."""
    sizes = np.bincount(groups)
    roles = np.full(len(sizes), Role.KEPT)
    chance = np.random.default_rng(seed)
    shares = protocol.test_share, protocol.hidden_share, protocol.validation_share
    for role, share in zip((Role.TEST, Role.HIDDEN, Role.VALIDATION), shares, strict=True):
        left = chance.permutation(np.flatnonzero(roles == Role.KEPT))
        roles[fill(left, sizes, max(1, round(share * sizes[left].sum())))] = role
    if len(set(roles)) < len(Role):
        raise UserError("There are too few distinct reviews to hold some out and hide others.")
    return np.asarray(roles[groups])
