"""A table before it is given a format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import SupportsFloat

import polars as pl

RANKS_NOTE = "Best in bold, second best underlined."
_EMPTY = "(empty)"


@dataclass(frozen=True)
class Cell:
    """Figures as they are shown, and as numbers for the formats that programs read."""

    text: str
    numbers: Mapping[str, float]  # by what is added to the column's name
    rank: int | None = None  # 1 for the best, 2 for the second best


def shown_output(explanation: str | None) -> str:
    """A blank cell would look like a fault of the report."""
    return explanation if explanation and explanation.strip() else _EMPTY


def number(value: SupportsFloat, decimals: int = 2) -> Cell:
    return Cell(f"{float(value):z,.{decimals}f}", {"": float(value)})


@dataclass(frozen=True)
class Table:
    """Its strings are plain text, for `render` to escape."""

    title: str
    header: list[str]
    rows: Sequence[Sequence[str | Cell]]
    notes: list[str] = field(default_factory=list)
    name: str = "table"  # of its files
    brief: bool = True  # whether the terminal shows it

    def heading(self, study: str) -> str:
        """Its title without that of the study."""
        return self.title.removesuffix(study).rstrip(": ")

    def cells(self) -> list[list[Cell]]:
        return [
            [cell if isinstance(cell, Cell) else Cell(cell, {}) for cell in row]
            for row in self.rows
        ]

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], Cell) for row in self.rows)

    def as_frame(self) -> pl.DataFrame:
        columns: list[pl.Series] = []
        rows = self.cells()
        for place, label in enumerate(self.header):
            cells, name = [row[place] for row in rows], label.rstrip(" ↑↓")
            parts = dict.fromkeys(part for cell in cells for part in cell.numbers)
            columns += [
                pl.Series(name + part, [cell.numbers.get(part) for cell in cells], pl.Float64)
                for part in parts
            ] or [pl.Series(name, [cell.text for cell in cells], pl.String)]
        return pl.DataFrame(columns)
