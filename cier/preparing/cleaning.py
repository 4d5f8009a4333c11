"""Which rows make records, and why the others do not."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from cier.data.reviews import Reviews
from cier.data.tables import PLACE
from cier.data.times import parse_times
from cier.errors import UserError

_SAVED = (PLACE, "reason", "user", "item", "rating", "text", "explanation", "feature")
# People do write the same short praise, but hardly the same paragraph.
_SHORTEST_PARAGRAPH = 60
_MOST_AUTHORS_OF_A_PARAGRAPH = 3


@dataclass(eq=False)
class Sieve:
    """Every row of the source is in `rows` or in `dropped`."""

    rows: pl.DataFrame
    notes: list[str] = field(default_factory=list)
    _dropped: list[pl.DataFrame] = field(default_factory=list)

    @classmethod
    def of(cls, reviews: Reviews) -> "Sieve":
        sieve = cls(reviews.table)
        broken = pl.DataFrame(
            [(line.place, "not a row of the table", line.content) for line in reviews.broken],
            dict.fromkeys((PLACE, "reason", "text"), pl.String),
            orient="row",
        )
        sieve._dropped.append(broken)
        sieve.drop("no user", pl.col("user").is_null())
        sieve.drop("no item", pl.col("item").is_null())
        return sieve

    def drop(self, reason: str, which: pl.Expr | pl.Series) -> None:
        mask = self.rows.select(which).to_series()
        self._dropped.append(self.rows.filter(mask).with_columns(reason=pl.lit(reason))[_SAVED])
        self.rows = self.rows.filter(~mask)

    @property
    def dropped(self) -> pl.DataFrame:
        return pl.concat(self._dropped, how="diagonal")[_SAVED]

    @property
    def reasons(self) -> dict[str, int]:
        reasons = pl.concat(part["reason"] for part in self._dropped).to_frame()
        return dict(reasons.group_by("reason", maintain_order=True).len().iter_rows())

    def require(self, count: int, advice: str) -> None:
        if len(self.rows) < count:
            reasons = "; ".join(f"{reason}: {rows:,}" for reason, rows in self.reasons.items())
            raise UserError(
                f"Only {len(self.rows)} usable rows are left, and at least {count} are needed. "
                + f"Dropped: {reasons}. " * bool(reasons)
                + advice
            )

    def drop_unrated(self) -> None:
        self.drop("no rating", pl.col("stars").is_null() & pl.col("rating").is_null())
        self.drop("the rating is not a number", pl.col("stars").is_null())

    def merge_pairs(self) -> None:
        """The latest review stands for the pair: a mean of ratings would match no sentence."""
        rows = self.rows.with_row_index("number")
        repeated = rows.filter(pl.struct("user", "item").is_duplicated())
        if repeated["time"].count():
            try:
                times = parse_times(rows["time"]).gather(repeated["number"])
                repeated = repeated.sort(times, maintain_order=True)
            except UserError as error:
                self.notes.append(f"Of a repeated pair, the last row was kept. {error}")
        earlier = repeated.filter(~pl.struct("user", "item").is_last_distinct())["number"]
        self.drop("merged into a later review of the pair", rows["number"].is_in(earlier.implode()))

    def keep_core(self, core: int) -> None:
        self.drop(f"outside the {core}-core", pl.Series(~in_core(self.rows, core)))


def numbered(rows: pl.DataFrame, key: pl.Expr | str) -> np.ndarray:
    """A number from 0 for each distinct key, in the order of their first rows."""
    first = pl.int_range(pl.len()).alias("first")
    numbers = rows.select(key=key).with_columns(first).select(pl.col("first").min().over("key"))
    return np.unique(numbers.to_series().to_numpy(), return_inverse=True)[1]


def in_core(rows: pl.DataFrame, core: int) -> np.ndarray:
    """The largest set of rows in which every user and item has at least `core`."""
    kept = np.ones(len(rows), dtype=bool)
    if rows.is_empty():
        return kept
    users, items = numbered(rows, "user"), numbered(rows, "item")
    ends = np.stack([users, items + users.max() + 1])
    counts = np.bincount(ends.ravel())
    rows_of = csr_array(
        (np.ones(ends.size, bool), (ends.ravel(), np.tile(np.arange(len(rows)), 2)))
    )
    # Each round looks only at the neighbours of the last, so that a long chain stays linear.
    short = np.flatnonzero(counts < core)
    while len(short):
        leaving = np.unique(rows_of[short].indices)
        leaving = leaving[kept[leaving]]
        kept[leaving] = False
        touched, lost = np.unique(ends[:, leaving], return_counts=True)
        counts[touched] -= lost
        short = touched[(counts[touched] < core) & (counts[touched] > 0)]
    return kept


def copy_groups(rows: pl.DataFrame, words: pl.Expr) -> np.ndarray:
    """A number for each row, which the copies of one review share.

    Shops show a review under every size and colour of a product.
    """
    plain = words.str.to_lowercase().str.replace_all(r"\W+", "")
    table = rows.select(
        "user", "stars", words=plain.hash(), long=words.str.len_chars() >= _SHORTEST_PARAGRAPH
    )
    authors = pl.col("user").n_unique().over("words")
    # A review without words is no copy of another.
    own = pl.Series(range(len(rows))).set(rows.select(words.is_not_null()).to_series(), None)
    is_one_review = pl.col("long") & (authors <= _MOST_AUTHORS_OF_A_PARAGRAPH)
    author = pl.when(~is_one_review).then(pl.col("user", "stars"))
    return numbered(table.select("words", author, own=own), pl.struct(pl.all()))
