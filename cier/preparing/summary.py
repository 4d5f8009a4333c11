"""What preparing did, as JSON and as tables."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cier.data.dataset import PARTS, Dataset
from cier.data.reviews import describe_columns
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
    further_ratings: int  # of dropped rows that have no sentence, kept for recommending
    facts: dict[str, int]  # how many items have each

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Prepared:
    folder: Path
    dataset: Dataset
    summary: Summary

    def describe_first(self) -> str:
        user, item = self.dataset.records["user", "item"].row(0)
        title = f" ({self.dataset.titles[item]!r})" if item in self.dataset.titles else ""
        return f"The first record: user {user!r}, item {item!r}{title}."

    def tables(self) -> list[Table]:
        summary = self.summary
        notes = [describe_columns(summary.columns), *summary.notes]
        if summary.further_ratings:
            notes.append(f"{summary.further_ratings:,} ratings with no sentence are kept apart.")
        if summary.facts:
            facts = ", ".join(f"{name} ({count:,})" for name, count in summary.facts.items())
            notes.append(f"Facts about items, and how many have each: {facts}.")
        fates = {"read": summary.rows, "kept": summary.sizes["records"]} | {
            f"dropped: {reason}": count for reason, count in summary.dropped.items()
        }
        of_splits = ["Unseen: held out, and without a training row."]
        if summary.copies:
            of_splits.append(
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
                notes,
            ),
            Table(
                "Splits by time" if summary.options["split"] == "time" else "Random splits",
                ["Split", *map(str.capitalize, PARTS), "Unseen users", "Unseen items"],
                list(map(_split_row, summary.splits)),
                of_splits,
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
