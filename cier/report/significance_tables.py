"""The tables that list a study's tests of significance."""

from collections.abc import Iterator

from cier.report.results import Study
from cier.report.significance import LEVEL, Comparison
from cier.report.table import Cell, Table

_HEADER = ["Table", "Model", "Best other", "Difference", "p", "Verdict"]

# A test, with the number of the table that it belongs to.
Tested = tuple[int, Comparison]


def significance_tables(
    study: Study, against_best: list[Tested], against_chance: list[Tested]
) -> Iterator[Table]:
    """Each column's leader against the runner-up, and then every test."""
    tested = against_best + against_chance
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
                ", plus the variance over seeds of each model that has several."
                if len(study.seeds) > 1
                else ", blind to the chance in training."
            )
        )
    if leads := [(n, test) for n, test in against_best if test.difference * test.metric.better > 0]:
        rows = [_row(study, *each) for each in leads]
        yield Table(f"Is the lead significant? {study.title}", _HEADER, rows, notes, "leads")
    if tested:
        rows = [_row(study, *each) for each in against_best]
        rows += [_row(study, *each, against="chance") for each in against_chance]
        notes = notes + ["Against chance, the correction is for the number of models."] * bool(
            against_chance
        )
        yield Table(f"Every test: {study.title}", _HEADER, rows, notes, "tests", brief=False)


def _row(study: Study, number: int, test: Comparison, against: str = "") -> list[str | Cell]:
    numbers = {
        "": test.difference,
        " low": test.difference - test.margin,
        " high": test.difference + test.margin,
    }
    shown = "{} ({}, {})".format(*(test.metric.show(value, "+") for value in numbers.values()))
    return [
        f"{number}: {test.metric.name}",
        study.name_of(test.entry),
        against or test.rival.label,
        Cell(shown, numbers),
        Cell("< 0.001" if test.p < 0.001 else f"{test.p:.3f}", {"": test.p}),
        test.verdict,
    ]
