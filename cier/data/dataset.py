"""A dataset in memory, and the folder that stores one."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, Literal, get_args
from zlib import crc32

import polars as pl

from cier.errors import UserError
from cier.files import checked_parquet, read_manifest, staged, write_json

# Version 1 has no times, items or further ratings.
FORMAT_VERSION = 2
MANIFEST = "manifest.json"
RECORDS = "records.parquet"
DROPPED = "dropped.parquet"
SPLITS = "splits.parquet"
ITEMS = "items.parquet"
RATINGS = "ratings.parquet"
TITLES = "titles.parquet"  # in the folder of a job or a model

Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = get_args(Part)

RECORD_COLUMNS = pl.Schema(
    {
        "user": pl.String(),
        "item": pl.String(),
        "rating": pl.Float64(),
        "explanation": pl.String(),
        "feature": pl.String(),
    }
)
# Where the source had them: the whole review, and when it was written.
FURTHER_COLUMNS = pl.Schema({"text": pl.String(), "time": pl.Datetime("us", "UTC")})
_PAIR_COLUMNS = pl.Schema({"user": pl.String(), "item": pl.String()})
# A further column, where a classifier gave some of the ratings.
FILLED = "rating_filled"
SPLIT_COLUMNS = pl.Schema({"split": pl.Int32(), "part": pl.Enum(PARTS), "row": pl.Int64()})


@dataclass(frozen=True, eq=False)
class Dataset:
    """Records as they were read: `cier_checks` decides whether they are fit to train on."""

    name: str
    records: pl.DataFrame  # RECORD_COLUMNS, and perhaps FURTHER_COLUMNS and FILLED
    splits: pl.DataFrame  # SPLIT_COLUMNS; `row` counts the records from 0
    synthetic: bool = False
    # The source's rows that made no record, with at least `user` and `item`.
    dropped: pl.DataFrame | None = None
    items: pl.DataFrame | None = None  # `item`, perhaps `title`, and other facts, all as text
    # `user`, `item`, `rating` and perhaps `time` of the pairs that have a rating but no record.
    ratings: pl.DataFrame | None = None

    @cached_property
    def titles(self) -> dict[str, str]:
        if self.items is None or "title" not in self.items:
            return {}
        return dict(self.items["item", "title"].drop_nulls().iter_rows())

    @property
    def split_numbers(self) -> list[int]:
        return self.splits["split"].unique().sort().to_list()

    def part(self, split: int, part: Part) -> pl.DataFrame:
        return self.records[self.splits.filter(split=split, part=part)["row"]]

    @property
    def sizes(self) -> dict[str, int]:
        """The paper's Table 1."""
        distinct = {
            f"{name}s": self.records[name].n_unique() for name in ("user", "item", "feature")
        }
        return distinct | {"records": len(self.records)}

    @property
    def reviewed(self) -> pl.DataFrame:
        """Each user and item that have a review, whether or not it made a record."""
        tables = [t for t in (self.records, self.dropped, self.ratings) if t is not None]
        return (
            pl.concat(table["user", "item"] for table in tables)
            .drop_nulls()
            .unique(maintain_order=True)
        )

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the contents, whatever file format they came from."""
        digest = hashlib.sha256()
        for table in (self.records.select(RECORD_COLUMNS.names()), self.splits):
            for rows in table.iter_slices(100_000):
                digest.update(rows.write_csv(include_header=False).encode())
        return digest.hexdigest()

    @property
    def contents(self) -> str:
        """A short name for all that a stored copy holds."""
        dropped = None if self.dropped is None else self.dropped["user", "item"]
        tables = dropped, self.items, self.ratings, self.records.select(pl.col("^(text|time)$"))
        further = [_checksum(table) for table in tables if table is not None and table.width]
        return "-".join([self.fingerprint[:16], *(f"{checksum:x}" for checksum in further)])

    def save(self, folder: Path, notes: Mapping[str, Any] | None = None) -> None:
        """`notes` go into the manifest, for people to read."""
        with staged(folder) as temporary:
            manifest = {"name": self.name, "synthetic": self.synthetic, **(notes or {})}
            write_json(temporary / MANIFEST, {"format_version": FORMAT_VERSION, **manifest})
            self.records.write_parquet(temporary / RECORDS)
            self.splits.write_parquet(temporary / SPLITS)
            for name, table in {
                DROPPED: self.dropped,
                ITEMS: self.items,
                RATINGS: self.ratings,
            }.items():
                if table is not None:
                    table.write_parquet(temporary / name)

    @classmethod
    def open(cls, folder: Path, with_reviews: bool = False) -> Dataset:
        """The whole reviews are most of a dataset's size, so they are read only if asked for."""
        manifest = read_manifest(folder / MANIFEST, FORMAT_VERSION)
        try:
            return cls(
                manifest["name"],
                _read_table(folder / RECORDS, RECORD_COLUMNS, *["text"] * with_reviews),
                _read_table(folder / SPLITS, SPLIT_COLUMNS),
                manifest["synthetic"],
                _read_table(folder / DROPPED, _PAIR_COLUMNS)
                if (folder / DROPPED).exists()
                else None,
                items=optional_table(folder / ITEMS),
                ratings=optional_table(folder / RATINGS),
            )
        except (KeyError, pl.exceptions.PolarsError) as error:
            raise UserError(f"The dataset in {folder} is damaged: {error}") from error


def split_part(split: int, part: Part, rows: list[int] | pl.Series) -> pl.DataFrame:
    """One part of one split, as rows of `Dataset.splits`."""
    table = pl.DataFrame({"row": rows}, schema={"row": pl.Int64})
    return table.select(split=pl.lit(split), part=pl.lit(part), row="row").cast(SPLIT_COLUMNS)


def optional_table(path: Path) -> pl.DataFrame | None:
    return pl.read_parquet(checked_parquet(path), glob=False) if path.is_file() else None


def _checksum(table: pl.DataFrame) -> int:
    return reduce(
        lambda so_far, rows: crc32(rows.write_csv().encode(), so_far), table.iter_slices(100_000), 0
    )


def _read_table(path: Path, columns: pl.Schema, *optional: str) -> pl.DataFrame:
    table = pl.scan_parquet(checked_parquet(path), glob=False)
    further = pl.selectors.by_name(FILLED, *optional, "time", require_all=False)
    return table.select(*columns, further).collect().cast(columns)


def read_titles(folder: Path) -> dict[str, str]:
    """Those that a job or a saved model keeps, if its dataset had any."""
    table = optional_table(folder / TITLES)
    return {} if table is None else dict(table.iter_rows())
