"""Which rows make records, and why the others do not."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from cier.data.reviews import Reviews
from cier.data.tables import PLACE
from cier.data.times import parse_times
from cier.errors import UserError

_SAVED = (PLACE, "reason", "user", "item", "rating", "text", "explanation", "feature")
_LIKE_A_GAP = r"(?i)^(null|none|nan|n/?a|\\N|anonymous|unknown|\[deleted\])$"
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
    def of(cls, reviews: Reviews) -> Sieve:
        sieve = cls(reviews.table)
        broken = pl.DataFrame(
            [(line.place, "not a row of the table", line.content) for line in reviews.broken],
            dict.fromkeys((PLACE, "reason", "text"), pl.String),
            orient="row",
        )
        sieve._dropped.append(broken)
        sieve.drop("no user", pl.col("user").is_null())
        sieve.drop("no item", pl.col("item").is_null())
        if sieve.rows["off_scale"].any():
            sieve.drop("the rating is off the scale", pl.col("off_scale"))
            sieve.notes.append("If the ratings off the scale are real, state it with --scale.")
        for name in ("user", "item"):
            if count := sieve.rows[name].str.contains(_LIKE_A_GAP).sum():
                sieve.notes.append(
                    f"{count:,} rows have a {name} such as NULL or Anonymous, which counts as one "
                    f"real {name}. Empty those cells if it is not."
                )
        return sieve

    def drop(self, reason: str, which: pl.Expr | pl.Series) -> None:
        mask = self.rows.select(which).to_series()
        rating = pl.col("rating").cast(pl.String).str.strip_suffix(".0")
        leaving = self.rows.filter(mask).with_columns(rating, reason=pl.lit(reason))
        self._dropped.append(leaving[_SAVED])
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
                + (f"Dropped: {reasons}. " if reasons else "")
                + advice
            )

    def drop_unrated(self, fillable: pl.Series | None = None) -> None:
        """Except the `fillable`, which are marked as filled."""
        if fillable is not None:
            marked = pl.col("filled") | (pl.col("stars").is_null() & fillable)
            self.rows = self.rows.with_columns(filled=marked)
        unrated = pl.col("stars").is_null() & (~pl.col("filled") if fillable is not None else True)
        self.drop("no rating", unrated & pl.col("rating").is_null())
        self.drop("the rating is not a number", unrated)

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
        repeated = repeated.sort(
            "filled", descending=True, maintain_order=True
        )  # a true rating wins
        earlier = repeated.filter(~pl.struct("user", "item").is_last_distinct())["number"]
        self.drop("merged into a later review of the pair", rows["number"].is_in(earlier.implode()))

    def keep_core(self, core: int) -> None:
        self.drop(f"outside the {core}-core", pl.Series(~in_core(self.rows, core)))


def numbered(rows: pl.DataFrame, key: pl.Expr | str) -> np.ndarray:
    """A number from 0 for each distinct key, in the order of their first rows."""
    first = pl.int_range(pl.len()).alias("first")
    numbers = rows.select(key=key).with_columns(first).select(pl.col("first").min().over("key"))
    return np.asarray(np.unique_inverse(numbers.to_series().to_numpy()).inverse_indices)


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
    is_long = words.str.len_chars() >= _SHORTEST_PARAGRAPH
    table = rows.select(
        "user", "stars", "explanation", words=plain.hash(), long=is_long, said=words.is_not_null()
    )

    def is_rare(column: str) -> pl.Expr:
        return pl.col("user").n_unique().over(column) <= _MOST_AUTHORS_OF_A_PARAGRAPH

    def unless(holds: pl.Expr) -> pl.Expr:
        """Makes the other rows' keys unique."""
        return pl.when(~holds).then(pl.int_range(pl.len())).alias("own")

    author = pl.when(~(pl.col("long") & is_rare("words"))).then(pl.col("user", "stars"))
    # A copy that was edited a little still has its author's own sentence.
    is_own_sentence = pl.col("explanation").is_not_null() & is_rare("explanation")
    keys = (
        table.select("words", author, unless(pl.col("said"))),
        table.select("user", "explanation", unless(is_own_sentence)),
    )
    same_words, same_sentence = (numbered(key, pl.struct(pl.all())) for key in keys)
    size = 2 * len(rows)
    links = csr_array(
        (np.ones(len(rows), bool), (same_words, same_sentence + len(rows))), (size, size)
    )
    components = connected_components(links, directed=False)[1][same_words]
    return np.asarray(np.unique_inverse(components).inverse_indices)
