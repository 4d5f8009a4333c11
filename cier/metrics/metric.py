"""What a metric declares about itself, beside the code that computes it."""

from typing import Literal, NamedTuple

HIGHER, LOWER, NEITHER = 1, -1, 0

Subject = Literal[
    "ratings",
    "explanations",
    "knowledge",
    "chance",
    "further",
    "coherence",
    "lists",
    "classifiers",
    "ranking",
    "cost",
]


class Metric(NamedTuple):
    key: str  # in JSON, CSV and MLflow
    name: str  # in tables and plots
    subject: Subject  # decides which table shows it
    better: int = HIGHER
    decimals: int = 2
    # False if one setting of a model can have it and another not, so that a grid cannot rank by it.
    always_defined: bool = True
    meaning: str = ""  # for a report's list of terms
    chance: float | None = None  # what outputs that ignore their rows get, if that is fixed

    @property
    def label(self) -> str:
        return self.name + {HIGHER: " ↑", LOWER: " ↓", NEITHER: ""}[self.better]

    def show(self, value: float, sign: str = "") -> str:
        return f"{value:{sign}z,.{self.decimals}f}"
