"""Sheets for people to label, and their way back to the rows that they came from."""

import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from cier.coherence.labels import ANNOTATOR, GUIDANCE, shown_rating
from cier.data.sheets import write_sheet
from cier.data.tables import PLACE, read_table, require
from cier.errors import UserError
from cier.files import staged

_INSTRUCTIONS_FILE = "instructions.txt"
_INSTRUCTIONS = f"""{GUIDANCE}

In the column "coherent", write yes or no. Leave a row empty if you cannot decide. Work alone.
You may sort or filter whole rows, and save the sheet as CSV or as a workbook. Keep the ids.
"""
_WORDS = {
    1.0: r"yes|y|true|coherent|1([.,]0+)?",
    0.0: r"no|n|false|incoherent|0([.,]0+)?",
}
_SHEET_ENDINGS = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")
_MOST_ANNOTATORS = 100


class Labels(NamedTuple):
    table: pl.DataFrame  # annotator, run_id, row, label
    empty: int  # ids that came back with no label


def export_sheets(
    samples: Mapping[str, pl.DataFrame], annotators: Sequence[str], folder: Path, keys: Path
) -> int:
    """`samples` has each run's `row`, `predicted_rating` and `explanation`. Gives a sheet's length.

    What several models or rows wrote alike is asked once. The key to the ids goes to `keys`, away
    from the sheets.
    """
    _check_names(annotators)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty, and may hold labels. Give a new folder to --out.")
    rows = pl.concat(
        table.select("row", "explanation", run_id=pl.lit(run_id)).with_columns(
            # With words, or a spreadsheet in some countries would show 4.3 as the 4th of March.
            rating=pl.Series([f"{shown_rating(each)} of 5" for each in table["predicted_rating"]])
        )
        for run_id, table in samples.items()
    )
    questions = rows["rating", "explanation"].unique()
    sheets = {
        # A letter first, or a spreadsheet could take an id such as 12e45 for a number.
        name: questions.with_columns(
            id=pl.Series([f"k{secrets.token_hex(6)}" for _ in range(len(questions))])
        ).sort("id")
        for name in annotators
    }
    key = pl.concat(
        rows.join(sheet, on=["rating", "explanation"]).with_columns(annotator=pl.lit(name))
        for name, sheet in sheets.items()
    )
    with staged(keys / f"{secrets.token_hex(8)}.parquet") as temporary:
        key.write_parquet(temporary)
    for name, sheet in sheets.items():
        # Not last: some spreadsheets leave the separator off an empty last cell.
        blank = sheet.select(
            "id", pl.lit(None, pl.String).alias("coherent"), "rating", "explanation"
        )
        write_sheet(blank, folder / f"{name}.csv")
    (folder / _INSTRUCTIONS_FILE).write_text(_INSTRUCTIONS, encoding="utf-8")
    return len(questions)


def import_sheets(paths: Sequence[Path], keys: Path) -> Labels:
    """An id tells its annotator, so a file can have any name."""
    if not (key_files := sorted(keys.glob("*.parquet"))):
        raise UserError(f"No sheet was exported from {keys.parent}. Use the export's CIER_HOME.")
    key = pl.read_parquet(key_files, glob=False)
    asked = {own: (rating, text) for own, rating, text in key["id", "rating", "explanation"].rows()}
    read = pl.concat(_read_sheet(file, asked) for path in paths for file in _sheet_files(path))
    given = read.drop_nulls("label")
    if given.is_empty():
        raise UserError("No row has a label. Write yes or no in the column coherent, and save.")
    # By row rather than by id, since two exports give one row two ids.
    row = ["annotator", "run_id", "row"]
    labels = given.join(key, on="id", maintain_order="left").unique(
        [*row, "label"], keep="first", maintain_order=True
    )
    if len(twice := labels.filter(pl.len().over(row) > 1).sort(row, maintain_order=True)):
        raise UserError(
            f"One row has two different labels: {twice[PLACE][0]}, and {twice[PLACE][1]}. Each "
            "person needs a sheet of their own; import only its latest copy."
        )
    return Labels(labels[[*row, "label"]], read["id"].n_unique() - given["id"].n_unique())


def merged_labels(stored: Iterable[Path], new: pl.DataFrame, rows: int) -> tuple[pl.DataFrame, int]:
    """All labels of one set of predictions, and how many of a person's the `new` ones changed.

    Of the `stored` files, some may be absent or lack labels, and the newest stands.
    """
    columns: dict[str, pl.Series] = {}
    for path in sorted(filter(Path.exists, stored), key=lambda path: path.stat().st_mtime_ns):
        for column in pl.read_parquet(path, glob=False):
            columns[column.name] = column.fill_null(columns.get(column.name, column))
    changed = 0
    for (name,), own in new.group_by("annotator"):
        column = columns.get(ANNOTATOR + name, pl.Series([None] * rows, dtype=pl.Float64))
        changed += int((column[own["row"]] != own["label"]).sum())
        columns[ANNOTATOR + name] = column.scatter(own["row"], own["label"])
    return pl.DataFrame(columns), changed


def _check_names(annotators: Sequence[str]) -> None:
    for name in annotators:
        if not re.fullmatch(r"\w[\w.-]{0,60}", name):
            raise UserError(f"'{name}' cannot name a sheet. Use letters, digits, - and _.")
    if not len(annotators) == len({name.lower() for name in annotators}) <= _MOST_ANNOTATORS:
        raise UserError(f"Give each annotator another name, and at most {_MOST_ANNOTATORS}.")


def _sheet_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Not the lock files that a spreadsheet keeps beside an open sheet.
    files = [each for each in sorted(path.glob("[!.~]*")) if each.suffix.lower() in _SHEET_ENDINGS]
    files = [each for each in files if each.name != _INSTRUCTIONS_FILE]
    if not files:
        raise UserError(f"{path} has no sheet: no file ends in {', '.join(_SHEET_ENDINGS)}.")
    return files


def _read_sheet(path: Path, asked: Mapping[str, tuple[str, str]]) -> pl.DataFrame:
    # Only ASCII is used of a sheet, so whatever encoding a spreadsheet chose will do.
    table = read_table(path, ("id", "coherent", "rating", "explanation"), errors="replace")
    for name in ("id", "coherent"):
        if name not in table:
            raise UserError(f"{path} has no column named {name}. Restore the sheet's header.")
    table = table.filter(pl.any_horizontal(pl.col("id", "coherent").is_not_null()))
    ids = table["id"].str.to_lowercase()
    require(table, ids.is_in(list(asked)), "id", "one that this CIER_HOME exported", path)
    if "rating" in table:
        same = table["rating"].cast(pl.String) == pl.Series(
            [asked[own][0] for own in ids], dtype=pl.String
        )
        require(table, same, "rating", "that of its id (sort whole rows only)", path)
    if "explanation" in table:
        texts = zip(table["explanation"], ids, strict=True)
        same = pl.Series(
            [_resembles(text or "", asked[own][1]) for text, own in texts], dtype=pl.Boolean
        )
        require(table, same, "explanation", "that of its id (sort whole rows only)", path)
    label: pl.Expr = pl.lit(None, pl.Float64)
    for value, words in _WORDS.items():
        label = (
            pl.when(pl.col("coherent").str.contains(rf"(?i)^({words})\.?$"))
            .then(value)
            .otherwise(label)
        )
    labels = table.select(label).to_series()
    require(
        table, labels.is_not_null() | table["coherent"].is_null(), "coherent", "yes or no", path
    )
    return pl.DataFrame({"id": ids, "label": labels, PLACE: f"{path}, " + table[PLACE]})


def _resembles(returned: str, exported: str) -> bool:
    """Spreadsheets change quotes, accents and what looks like a number or a date, but not words."""
    words = re.findall(r"(?<!\S)[a-z]{2,}(?!\S)", exported.lower())
    return len(words) < 2 or all(word in returned.lower() for word in words)
