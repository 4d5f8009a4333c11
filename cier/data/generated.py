"""The `generated.txt` that PETER, PEPLER and their relatives write.

A record is a reference, perhaps a line of context words, an output, and a blank line. With
context words, the reference and the output may each end in a rating. An output can be empty.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from cier.data.tables import PLACE
from cier.errors import UserError
from cier.files import read_text

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*([eE][-+]?\d+)?|nan|inf)")


@dataclass
class _Record:
    line_number: int
    lines: list[str]
    blanks_after: int = 0


def read_generated(path: Path) -> pl.DataFrame:
    """The columns of a predictions table, as text."""
    records = _records(read_text(path))
    if not records:
        raise UserError(f"{path} is empty.")
    length = max(2, *(len(record.lines) for record in records))
    if all(len(record.lines) == 2 for record in records) and _all_double_spaced(records):
        raise UserError(
            f"{path} has two lines and two blank lines in every record. Either the second line is "
            "context words and every output is empty, or it is the output: then leave one blank "
            "line between records."
        )
    for record in records:
        lacks_output = record.blanks_after > 1 or record is records[-1]
        if len(record.lines) > 3 or len(record.lines) < min(length, 3) - lacks_output:
            raise UserError(
                f"{path}, line {record.line_number}: this record has {len(record.lines)} lines. In "
                "a generated.txt every record is a reference, perhaps context words, an output and "
                "a blank line. A table needs a header, and the ending .csv, .jsonl or .parquet."
            )
    columns = {
        PLACE: [f"line {record.line_number}" for record in records],
        "reference": [record.lines[0] for record in records],
        "explanation": [" ".join(record.lines[length - 1 :]) for record in records],
    }
    if length == 3 and _has_ratings(columns["reference"], columns["explanation"]):
        for text, rating in (("reference", "rating"), ("explanation", "predicted_rating")):
            pieces = [line.rpartition(" ") for line in columns[text]]
            columns[text] = [piece[0] for piece in pieces]
            columns[rating] = [piece[2] for piece in pieces]
    return pl.DataFrame(columns)


def _records(text: str) -> list[_Record]:
    records: list[_Record] = []
    for number, line in enumerate(text.removesuffix("\n").split("\n"), start=1):
        if words := line.split():
            if not records or records[-1].blanks_after:
                records.append(_Record(number, []))
            records[-1].lines.append(" ".join(words))
        elif records:
            records[-1].blanks_after += 1
    return records


def _all_double_spaced(records: list[_Record]) -> bool:
    return all(record.blanks_after > 1 for record in records[:-1] or records)


def _has_ratings(references: list[str], outputs: list[str]) -> bool:
    """A sentence can end in a number, but most references and their outputs cannot by chance."""
    endings = [
        (reference.rpartition(" ")[2], output.rpartition(" ")[2])
        for reference, output in zip(references, outputs, strict=True)
    ]
    numeric = [pair for pair in endings if all(map(_NUMBER.fullmatch, pair))]
    beyond_chance = len(numeric) > 2 or any("." in predicted for _, predicted in numeric)
    return 2 * len(numeric) >= len(endings) and beyond_chance
