"""What preparing did, as JSON and as tables."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cier.data.dataset import PARTS, Dataset
from cier.report.table import Cell, Table, number


@dataclass(frozen=True)
class Summary:
    source: str
    options: dict[str, Any]
    columns: dict[str, str]
    rows: int  # of the source
    dropped: dict[str, int]  # by reason
    sizes: dict[str, int]
    copies: int  # records that repeat another's review under another item
    splits: list[dict[str, int]]
    cores: dict[int, dict[str, int]]  # what --min-core would leave, if some IDs are unseen
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Prepared:
    folder: Path
    dataset: Dataset
    summary: Summary

    def tables(self) -> list[Table]:
        summary = self.summary
        read = ", ".join(f"{name}={given}" for name, given in summary.columns.items())
        fates = {"read": summary.rows, "kept": summary.sizes["records"]} | {
            f"dropped: {reason}": count for reason, count in summary.dropped.items()
        }
        copies = (
            f"{summary.copies:,} records are copies of a review of another item. Each stays in "
            "the same part as its original."
        )
        tables = [
            Table(
                f"Table 1. Data: {self.dataset.name}",
                ["Dataset", *map(str.capitalize, summary.sizes)],
                [[self.dataset.name, *_counts(summary.sizes.values())]],
            ),
            Table(
                f"Rows of {summary.source}",
                ["Rows", "Count"],
                [[fate, number(count, 0)] for fate, count in fates.items()],
                [f"Columns: {read}.", *summary.notes],
            ),
            Table(
                "Splits by time" if summary.options["split"] == "time" else "Random splits",
                ["Split", *map(str.capitalize, PARTS), "Unseen users", "Unseen items"],
                list(map(_split_row, summary.splits)),
                ["Unseen: held out, and without a training row.", *[copies] * bool(summary.copies)],
            ),
        ]
        if summary.cores:
            rows: list[list[str | Cell]] = [
                [f"--min-core {core}", *_counts(sizes.values())]
                for core, sizes in summary.cores.items()
            ]
            title = "A model knows nothing of unseen users and items. A denser subset would have"
            tables.append(Table(title, ["Option", "Users", "Items", "Records"], rows))
        return tables


def _counts(counts: Iterable[int]) -> list[Cell]:
    return [number(count, 0) for count in counts]


def _split_row(split: dict[str, int]) -> list[str | Cell]:
    unseen = (f"{split[f'unseen_{n}']:,} of {split[f'held_out_{n}']:,}" for n in ("users", "items"))
    return [str(split["split"]), *_counts(split[part] for part in PARTS), *unseen]
