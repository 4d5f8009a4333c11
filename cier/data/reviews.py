"""Anyone's file of reviews, as a table with our column names."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from cier.data.dataset import FILLED, RECORDS
from cier.data.fetch import fetched, is_url
from cier.data.frames import as_polars
from cier.data.items import constant_columns, facts_of
from cier.data.published import REVIEWS, read_pickle
from cier.data.spellings import SPELLINGS, TITLE
from cier.data.tables import OTHER, PLACE, Broken, Columns, name_of, read_table
from cier.data.tables.columns import other_columns, plain_name
from cier.errors import UserError
from cier.progress import Listener, ignore

# A dump of millions of reviews has a few mangled lines and ratings of 0. More than this share is a
# mistake in the format or the scale.
_MOST_STRAY_SHARE = 0.01
_NEEDS_TEXT = "Explanations need the reviews' text; `cier sentiment-cf` takes ratings alone."
_NUMBER = r"[+-]?[0-9]*[.,]?[0-9]+(?:e[+-]?[0-9]+)?"
_RATING = rf"(?i)^({_NUMBER})(?:\s*(?:/|out of)\s*([0-9]+)(?:\.0)?)?(?:\s*stars?)?$"

Scale = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Reviews:
    # PLACE and every column of SPELLINGS, null where there is none; `stars`, the rating as a number
    # from 1 to 5; `off_scale`; and `filled`, whether a classifier gave it.
    table: pl.DataFrame
    columns: dict[str, str]  # the file's name for each column that it has values for
    broken: list[Broken]
    facts: pl.DataFrame  # `item`, and the columns that are constant within one
    # Whether a row without an explanation is still to have one extracted from its text.
    is_partly_explained: bool = False


def describe_columns(columns: Mapping[str, str]) -> str:
    return f"Columns: {', '.join(f'{name}={given}' for name, given in columns.items())}."


class _ReviewColumns(Columns):
    incidental = ("headline", "time", TITLE)

    def __init__(self, chosen: Mapping[str, str], needs_words: bool) -> None:
        if unknown := chosen.keys() - SPELLINGS.keys():
            raise UserError(f"--columns has no '{min(unknown)}'. Use: {', '.join(SPELLINGS)}.")
        # An empty name leaves a column out, and one that is taken is no other's.
        super().__init__({name: [str(given)] for name, given in chosen.items() if given != ""})
        taken = {spelling for [spelling] in self.spellings.values()}
        for name, usual in Columns(SPELLINGS).spellings.items():
            if name not in chosen:
                self.spellings[name] = [spelling for spelling in usual if spelling not in taken]
        self.chosen, self._needs_words = chosen, needs_words
        self.used: dict[str, str] = {}

    def match(self, header: Sequence[str], source: object) -> dict[str, int]:
        found = self.find(header, source)
        needed = ["user", "item", "rating", *(name for name, to in self.chosen.items() if to != "")]
        if self._needs_words and "explanation" not in found:
            needed.append("text")
        if missing := [name for name in dict.fromkeys(needed) if name not in found]:
            named = (f"{n} ({self.chosen[n]})" if self.chosen.get(n) else n for n in missing)
            only_ratings = missing == ["text"] and "text" not in self.chosen
            raise UserError(
                f"{source} has no column for: {', '.join(named)}. Its columns are: "
                f"{', '.join(filter(str.strip, header))[:500] or 'none'}. Say which is which with "
                f"--columns {','.join(f'{name}=NAME' for name in missing)}."
                + (f" {_NEEDS_TEXT}" if only_ratings else "")
            )
        self.used = {name: header[found[name]].strip() for name in SPELLINGS if name in found}
        return found | other_columns(header, found)


def read_reviews(
    source: Any,
    columns: Mapping[str, str] | None = None,
    scale: Scale | None = None,
    encoding: str | None = None,
    needs_words: bool = True,
    needs_headline: bool = False,
    listener: Listener = ignore,
) -> Reviews:
    """`source` is a URL, a file, the folder of a dataset, or a polars or pandas table."""
    wanted = _ReviewColumns(columns or {}, needs_words)
    wanted.unused = (TITLE,) if needs_headline else (TITLE, "headline")
    if not isinstance(source, str | Path):
        table = as_polars(source)
        return _reviews(read_table(table, wanted), name_of(table), wanted, scale)
    broken: list[Broken] = []
    advice = "Save it as UTF-8, or name its encoding, as in --encoding cp1252."
    with fetched(file_of(str(source).strip()), listener) as path:
        if path.suffix.lower() in (".pickle", ".pkl"):
            if columns:
                raise UserError(f"{path} has the published layout, so leave out --columns.")
            reviews = _reviews(read_table(read_pickle(path), wanted), path, wanted, scale)
            return replace(reviews, is_partly_explained="text" in reviews.columns)
        table = read_table(path, wanted, broken, encoding=_known(encoding), advice=advice)
        if len(broken) > _MOST_STRAY_SHARE * (len(table) + len(broken)):
            raise UserError(f"{broken[0].message} Lines like it: {len(broken):,}.")
        return replace(_reviews(table, path, wanted, scale), broken=broken)


def _reviews(
    table: pl.DataFrame, source: object, wanted: _ReviewColumns, scale: Scale | None
) -> Reviews:
    absent = (pl.lit(None, pl.String).alias(name) for name in SPELLINGS if name not in table)
    table = table.with_columns(absent).with_columns(pl.col(pl.String).replace("", None))
    table = table.filter(pl.any_horizontal(pl.col(*SPELLINGS).is_not_null()))
    if table.is_empty():
        raise UserError(f"{source} has no rows.")
    used, chosen = dict(wanted.used), wanted.chosen
    others = [name for name in table.columns if name.startswith(OTHER)]
    # Some files' `title` or `summary` is the review's, and others' is the item's.
    unsure = ["headline"] if "headline" in used and "headline" not in chosen else []
    facts = {name: name for name in constant_columns(table, unsure + others)}
    if facts.pop("headline", None):
        name = OTHER + used.pop("headline")
        table = table.with_columns(pl.col("headline").alias(name), headline=pl.lit(None, pl.String))
        facts[name] = name
    named = (name for name in facts if plain_name(name.removeprefix(OTHER)) in ("title", "name"))
    if table[TITLE].count():
        facts[TITLE] = "title"
    elif TITLE not in chosen and (title := next(named, None)):
        table = table.with_columns(pl.col(title).alias(TITLE))
        facts[title], used[TITLE] = "title", title.removeprefix(OTHER)
    used = {name: given for name, given in used.items() if table[name].count()}
    filled = pl.col(FILLED).str.to_lowercase().is_in(["true", "1"]).fill_null(False)
    rows = table.select(PLACE, *SPELLINGS, *_stars(table, scale, source), filled=filled)
    return Reviews(rows, used, [], facts_of(table, facts))


def as_scale(bounds: Sequence[float]) -> Scale | None:
    if len(bounds) not in (0, 2):
        raise UserError("scale needs two numbers: the worst rating, then the best.")
    return (bounds[0], bounds[1]) if bounds else None


def file_of(source: str) -> str:
    folder = Path(source).expanduser()
    if is_url(source) or not folder.is_dir():
        return source
    for name in (REVIEWS, RECORDS):
        if (folder / name).is_file():
            return str(folder / name)
    raise UserError(f"{folder} is a folder. Give the file of reviews in it.")


def _known(encoding: str | None) -> str | None:
    if not encoding:
        return None
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"There is no encoding '{encoding}'. Try cp1252 or utf-16.") from None
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def _stars(table: pl.DataFrame, scale: Scale | None, source: object) -> list[pl.Series]:
    """The columns `stars` and `off_scale`."""
    low, high = scale or (1, 5)
    if not 0 < abs(high - low) < float("inf"):
        raise UserError("--scale needs two different numbers: the worst rating, then the best.")
    values, out_of = _as_numbers(table["rating"])
    is_off = (~values.is_between(min(low, high), max(low, high)) | (out_of != high)).fill_null(
        False
    )
    if is_off.sum() >= max(1, _MOST_STRAY_SHARE * values.count()):
        outside, seen = table.filter(is_off), pl.concat([values, out_of]).drop_nulls().to_numpy()
        worst, best = seen.min(), seen.max()
        is_stray = len(outside) == 1 and worst >= min(low, high) and best > 10 * max(low, high)
        example = "LOW,HIGH" if is_stray else f"{min(worst, 1):g},{max(best, 5):g}"
        raise UserError(
            f"{source} has ratings from {worst:g} to {best:g}, which is not the scale {low:g} to "
            f"{high:g}: {outside[PLACE][0]} has {outside['rating'][0]}. Correct such rows "
            f"({len(outside):,} of {len(table):,}), or state the worst and the best possible "
            f"rating: --scale={example}"
        )
    stars = values if (low, high) == (1, 5) else (1 + 4 * (values - low) / (high - low)).clip(1, 5)
    return [stars.alias("stars"), is_off.alias("off_scale")]


def _as_numbers(ratings: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each rating, and what it says that it is out of."""
    if ratings.dtype != pl.String:
        return ratings, ratings.clear(len(ratings))
    drawn = ratings.str.count_matches("[★⭐]").cast(pl.String)
    written = drawn.zip_with(ratings.str.contains("^[★⭐][★⭐☆\ufe0f]*$"), ratings)
    value, out_of = written.str.extract_groups(_RATING).struct.unnest()
    return value.str.replace(",", ".").cast(pl.Float64), out_of.cast(pl.Float64)
