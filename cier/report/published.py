"""The figures of Liu et al. (2025), Tables 1, 2, 4, 5 and 6. They were published, not measured."""

import csv
from dataclasses import dataclass
from importlib.resources import files

SIZES = ("users", "items", "records", "features")

DATASETS = {
    "Yelp": (27_147, 20_266, 1_293_247, 7_340),
    "Amazon": (7_506, 7_360, 441_783, 5_399),
    "TripAdvisor": (9_765, 6_280, 320_023, 5_069),
}


@dataclass(frozen=True)
class Published:
    name: str
    sizes: tuple[int, ...]  # SIZES
    figures: dict[str, dict[str, str]]  # by model and metric, with the paper's decimals


def published_for(sizes: tuple[int, ...]) -> Published | None:
    """A dataset is known by its users, items and records, since its folder can have any name."""
    for name, own in DATASETS.items():
        if own[:3] == sizes[:3]:
            text = files("cier.report").joinpath("published.csv").read_text(encoding="utf-8")
            rows = (row for row in csv.DictReader(text.splitlines()) if row.pop("dataset") == name)
            figures = {row.pop("model"): {k: v for k, v in row.items() if v} for row in rows}
            return Published(name, own, figures)
    return None
