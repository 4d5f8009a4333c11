"""The tables that list a study's tests of significance."""

from collections.abc import Iterator

from cier.report.layouts import Layout
from cier.report.significance import LEVEL, Comparison
from cier.report.studies import Study
from cier.report.table import Cell, Table

_HEADER = ["Table", "Model", "Best other", "Difference", "p", "Verdict"]


Tested = tuple[Layout, Comparison]


def significance_tables(study: Study, tested: list[Tested]) -> Iterator[Table]:
    """Each column's leader against the runner-up, and then every test."""
    notes = [
        f"Differences with {1 - LEVEL:.0%} intervals. Intervals and p-values are corrected for all "
        "pairs of models in the column (Bonferroni)."
    ]
    if any(len(test.splits) > 1 for _, test in tested):
        notes.append("Over splits, which overlap: Nadeau and Bengio's corrected resampled t-test.")
    if any(len(test.splits) == 1 for _, test in tested):
        notes.append(
            "On one split: a jackknife over groups of users"
            + (
                ", plus the variance over seeds, paired where two models have the same."
                if len(study.seeds) > 1
                else ", blind to the chance in training."
            )
        )
    if leads := [(at, t) for at, t in tested if t.rival and t.difference * t.metric.better > 0]:
        rows = [_row(study, *each) for each in leads]
        yield Table(f"Is the lead significant? {study.title}", _HEADER, rows, notes, "leads")
    if any(test.rival is None for _, test in tested):
        notes = [*notes, "Against chance, the correction is for the number of models."]
    if tested:
        rows = [_row(study, *each) for each in tested]
        yield Table(f"Every test: {study.title}", _HEADER, rows, notes, "tests", brief=False)


def _row(study: Study, layout: Layout, test: Comparison) -> list[str | Cell]:
    numbers = {
        "": test.difference,
        " low": test.difference - test.margin,
        " high": test.difference + test.margin,
    }
    shown = "{} ({}, {})".format(*(test.metric.show(value, "+") for value in numbers.values()))
    return [
        f"{layout.subject.split()[0]}: {test.metric.name}",
        study.name_of(test.entry),
        test.rival.label if test.rival else "chance",
        Cell(shown, numbers),
        Cell("< 0.001" if test.p < 0.001 else f"{test.p:.3f}", {"": test.p}),
        test.verdict,
    ]
