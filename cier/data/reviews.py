"""Anyone's file of reviews, as a table with our column names."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from cier.data.dataset import FILLED, RECORDS
from cier.data.fetch import fetched, is_url
from cier.data.published import REVIEWS, read_pickle
from cier.data.tables import PLACE, Broken, Columns, read_table
from cier.errors import UserError
from cier.files import open_text
from cier.progress import Listener, ignore


def _ids(*things: str) -> list[str]:
    return [thing + ending for ending in ("_id", "") for thing in things]


_THINGS = ("product", "business", "movie", "book", "hotel", "restaurant", "app", "game", "recipe")
SPELLINGS = {
    "user": [*_ids("user", "reviewer", "customer"), "uid", "author_id", "user_name"],
    # In Amazon 2023, `asin` is a colour or size of the item `parent_asin`.
    "item": ["item_id", "item", "parent_asin", "asin", *_ids(*_THINGS), "iid", "sku"],
    "rating": ["rating", "overall", "stars", "star_rating", "overall_rating", "ratings", "score"],
    "text": ["text", "review_text", "review_body", "review", "body", "content", "comment"],
    "headline": ["headline", "review_headline", "review_title", "summary", "title"],
    "explanation": ["explanation", "sentence"],
    "feature": ["feature", "aspect", "keyword"],
    "time": ["timestamp", "unix_review_time", "review_date", "date", "created_at", "time"],
    FILLED: [FILLED],
}

# A dump of millions of reviews has a few mangled lines. More than this is a mistake in the format.
_MOST_BROKEN_SHARE = 0.01
_RATING = r"(?i)^([+-]?[0-9]*[.,]?[0-9]+)(?:\s*(?:/|out of)\s*([0-9]+)(?:\.0)?)?(?:\s*stars?)?$"

Scale = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Reviews:
    # PLACE and every column of SPELLINGS as text, null where there is none; `stars`, the rating as
    # a number from 1 to 5; and `filled`, whether a classifier gave it.
    table: pl.DataFrame
    columns: dict[str, str]  # the file's name for each column that it has values for
    broken: list[Broken]


class _ReviewColumns(Columns):
    incidental = ("headline", "time")

    def __init__(self, chosen: Mapping[str, str], needs_words: bool) -> None:
        if unknown := chosen.keys() - SPELLINGS.keys():
            raise UserError(f"--columns has no '{min(unknown)}'. Use: {', '.join(SPELLINGS)}.")
        # An empty name leaves a column out, and one that is taken is no other's.
        super().__init__({name: [given] for name, given in chosen.items() if given})
        taken = {spelling for [spelling] in self.spellings.values()}
        for name, usual in Columns(SPELLINGS).spellings.items():
            if name not in chosen:
                self.spellings[name] = [spelling for spelling in usual if spelling not in taken]
        self._chosen, self._needs_words = chosen, needs_words
        self.used: dict[str, str] = {}

    def match(self, header: Sequence[str], path: Path) -> dict[str, int]:
        found = self.find(header, path)
        needed = ["user", "item", "rating", *(name for name, to in self._chosen.items() if to)]
        if self._needs_words and "explanation" not in found:
            needed.append("text")
        if missing := [name for name in dict.fromkeys(needed) if name not in found]:
            named = (f"{n} ({self._chosen[n]})" if self._chosen.get(n) else n for n in missing)
            raise UserError(
                f"{path} has no column for: {', '.join(named)}. Its columns are: "
                f"{', '.join(filter(str.strip, header))[:500] or 'none'}. Say which is which with "
                f"--columns {','.join(f'{name}=NAME' for name in missing)}."
            )
        self.used = {name: header[found[name]].strip() for name in SPELLINGS if name in found}
        return found


def read_reviews(
    source: str,
    columns: Mapping[str, str] | None = None,
    scale: Scale | None = None,
    encoding: str | None = None,
    needs_words: bool = True,
    listener: Listener = ignore,
) -> Reviews:
    """`source` is a URL, a file, or the folder of a dataset."""
    source = source.strip()
    wanted = _ReviewColumns(columns or {}, needs_words)
    broken: list[Broken] = []
    advice = "Save it as UTF-8, or name its encoding, as in --encoding cp1252."
    opener = partial(open_text, encoding=encoding and _known(encoding), advice=advice)
    with fetched(file_of(source), listener) as path:
        if path.suffix.lower() in (".pickle", ".pkl"):
            if columns:
                raise UserError(f"{path} has the published layout, so leave out --columns.")
            table = read_pickle(path).cast(pl.String)
            wanted.used = {name: name for name in table.columns}
            table = table.with_columns(pl.format("row {}", pl.int_range(pl.len())).alias(PLACE))
        else:
            table = read_table(path, wanted, opener, broken)
        if len(broken) > _MOST_BROKEN_SHARE * (len(table) + len(broken)):
            raise UserError(f"{broken[0].message} Lines like it: {len(broken):,}.")
        absent = (pl.lit(None, pl.String).alias(name) for name in SPELLINGS if name not in table)
        table = table.with_columns(absent).select(PLACE, *SPELLINGS)
        table = table.with_columns(pl.col(*SPELLINGS).str.strip_chars().replace("", None))
        table = table.filter(pl.any_horizontal(pl.col(*SPELLINGS).is_not_null()))
        if table.is_empty():
            raise UserError(f"{path} has no rows.")
        used = {name: given for name, given in wanted.used.items() if table[name].count()}
        filled = pl.col(FILLED).str.to_lowercase().is_in(["true", "1"]).fill_null(False)
        table = table.with_columns(stars=_stars(table, scale, path), filled=filled)
        return Reviews(table, used, broken)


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


def _known(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"There is no encoding '{encoding}'. Try cp1252 or utf-16.") from None
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def _stars(table: pl.DataFrame, scale: Scale | None, path: Path) -> pl.Series:
    low, high = scale or (1, 5)
    if not 0 < abs(high - low) < float("inf"):
        raise UserError("--scale needs two different numbers: the worst rating, then the best.")
    drawn = table["rating"].str.count_matches("[★⭐]").cast(pl.String)
    written = drawn.zip_with(table["rating"].str.contains("^[★⭐][★⭐☆\ufe0f]*$"), table["rating"])
    parts = written.str.extract_groups(_RATING).struct
    values = parts.field("1").str.replace(",", ".").cast(pl.Float64)
    out_of = parts.field("2").cast(pl.Float64)
    outside = table.filter(~values.is_between(min(low, high), max(low, high)) | (out_of != high))
    if not outside.is_empty():
        seen = pl.concat([values, out_of]).drop_nulls().to_numpy()
        worst, best = seen.min(), seen.max()
        is_stray = len(outside) == 1 and worst >= min(low, high) and best > 10 * max(low, high)
        example = "LOW,HIGH" if is_stray else f"{min(worst, 1):g},{max(best, 5):g}"
        raise UserError(
            f"{path} has ratings from {worst:g} to {best:g}, which is not the scale {low:g} to "
            f"{high:g}: {outside[PLACE][0]} has {outside['rating'][0]}. Correct such rows "
            f"({len(outside):,} of {len(table):,}), or state the worst and the best possible "
            f"rating: --scale={example}"
        )
    return values if (low, high) == (1, 5) else (1 + 4 * (values - low) / (high - low)).clip(1, 5)
