"""Whether someone's rows are exactly a split's test rows, and in which order."""

from typing import NamedTuple

import polars as pl

from cier.data.tables import PLACE

IDS = ("user", "item")
_SAME_RATING = 0.01


class Mismatch(NamedTuple):
    agreeing: int  # rows, by which the closest split is found
    first: str  # the first disagreement, for the user


def aligned(theirs: pl.DataFrame, truth: pl.DataFrame) -> pl.DataFrame | Mismatch:
    """Their rows in the order of the truth's."""
    if not set(IDS) <= set(theirs.columns):
        return _in_order(theirs, truth) or theirs
    ours, keyed = _keyed(truth, theirs), _keyed(theirs, theirs)
    keys = [*IDS, "repeat"]
    found = ours.select(keys).join(keyed, on=keys, maintain_order="left")
    for row in keyed.join(ours, on=keys, how="anti", maintain_order="left").head(1).to_dicts():
        problem = "is given too often" if row["repeat"] else "is not one of its test rows"
        return Mismatch(len(found), f"{row[PLACE]}: {_pair(row)} {problem}")
    for row in ours.join(keyed, on=keys, how="anti", maintain_order="left").head(1).to_dicts():
        return Mismatch(len(found), f"{_pair(row)} is missing")
    # Given the IDs, their references may be anything: ours are the ones scored against.
    return _in_order(found.drop("reference", strict=False), truth) or found


def among(rows: pl.DataFrame, whole: pl.DataFrame) -> pl.Series:
    """Where each of the rows stands in the whole that they were drawn from."""
    keys = [*IDS, "rating", "repeat"]
    repeat = pl.int_range(pl.len()).over(keys[:-1])
    some, every = (table.with_columns(repeat=repeat) for table in (rows, whole))
    return some.select(keys).join(every.with_row_index(), on=keys, maintain_order="left")["index"]


def _keyed(table: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    """A pair can have several records, which are told apart by rating or else by order."""
    table = table.with_columns(pl.col(IDS).str.strip_chars())
    order = pl.col("rating").rank("ordinal") - 1 if "rating" in theirs else pl.int_range(pl.len())
    return table.with_columns(repeat=order.over(IDS))


def _pair(row: dict[str, object]) -> str:
    return f"user {row['user']!r} with item {row['item']!r}"


def _in_order(theirs: pl.DataFrame, truth: pl.DataFrame) -> Mismatch | None:
    both = min(len(theirs), len(truth))
    agrees = {
        name: _agrees(theirs[name].head(both), truth[name].head(both))
        for name in ("reference", "rating", *IDS)
        if name in theirs
    }
    # Unknown words alone show nothing.
    if not any(2 * each.count() > both for each in agrees.values()):
        return Mismatch(0, "it has no IDs, ratings or references to tell its rows by")
    checks = pl.DataFrame(agrees).fill_null(True)
    is_same = checks.select(pl.all_horizontal(pl.all())).to_series()
    agreeing = int(is_same.sum())
    for at in (~is_same).arg_true().head(1):
        name = next(name for name in agrees if not checks[name][at])
        return Mismatch(
            agreeing,
            f"{theirs[PLACE][at]}: {name} is {theirs[name][at]!r}, "
            f"but that of test row {at + 1:,} is {truth[name][at]!r}",
        )
    if len(theirs) > both:
        return Mismatch(agreeing, f"{theirs[PLACE][both]} comes after the last test row")
    if len(truth) > both:
        return Mismatch(agreeing, f"it ends before test row {both + 1:,}")
    return None


def _agrees(theirs: pl.Series, ours: pl.Series) -> pl.Series:
    """Null where nothing can be compared."""
    if theirs.name == "rating":
        return (theirs - ours).abs() <= _SAME_RATING
    if theirs.name in IDS:
        return theirs == ours.str.strip_chars()
    first, second = pl.lit(_known_start(theirs)), pl.lit(_known_start(ours))
    starts_alike = first.str.starts_with(second) | second.str.starts_with(first)
    return pl.select(pl.when(first != "", second != "").then(starts_alike)).to_series()


def _known_start(references: pl.Series) -> pl.Series:
    """Other programs cut references elsewhere, space them otherwise and replace rare words."""
    return (
        references.str.normalize("NFKD")
        .str.to_lowercase()
        .str.replace(r"^\s*(<bos>|<s>|\[cls\])", "")
        .str.replace(r"(?s)[<\[](unk|eos|pad|/s|sep)[>\]].*", "")
        .str.replace_all(r"[^\p{L}\p{N}]", "")
    )
