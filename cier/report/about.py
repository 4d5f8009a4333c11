"""What lets a report stand alone: where its figures came from, and what its terms mean."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cier.metrics.catalogue import METRICS
from cier.report.studies import Study
from cier.report.table import Table

_COUNTS = {"Training rows": "training_rows", "Test rows": "test_rows"}
_TERMS_NOTE = (
    "Metrics of text and coherence are in percent, except DIV and steerability. ↑ Higher is "
    "better. ↓ Lower is better."
)


class Origin(NamedTuple):
    """A run that the report was made from, or by."""

    run_id: str
    date: str
    version: str
    command: str


def about_tables(origins: Sequence[Origin], studies: Sequence[Study]) -> Iterator[Table]:
    if origins:
        header = ["Run", "Date", "cier", "Command"]
        yield Table("Runs", header, origins, name="runs")
    if studies:
        header = ["Data", "Fingerprint", "Splits", "Seeds", *_COUNTS, "Device"]
        note = "The rows that each split's jobs really used, after any cap."
        yield Table("Data used", header, list(map(_data_row, studies)), [note], "data-used")
    declared = METRICS | {key: each for study in studies for key, each in study.metrics.items()}
    measured = {key for study in studies for result in study.results for key in result.figures}
    if terms := [[m.name, m.meaning] for k, m in declared.items() if m.meaning and k in measured]:
        yield Table("Terms", ["Term", "Meaning"], terms, [_TERMS_NOTE], "terms")


def _data_row(study: Study) -> list[str]:
    def span(key: str) -> str:
        counts = sorted({each.figures[key] for each in study.results if key in each.figures})
        return " to ".join(f"{count:,.0f}" for count in counts[:1] + counts[1:][-1:])

    def parameters(key: str) -> Iterable[object]:
        return sorted({each.parameters[key] for each in study.results if key in each.parameters})

    return [
        study.title,
        study.parameter("data_fingerprint")[:16],
        _listed(study.splits),
        _listed(study.seeds or parameters("seed")),
        *map(span, _COUNTS.values()),
        _listed([*parameters("device"), *parameters("precision")]),
    ]


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))
