"""What stands behind the coherence figures: breakdowns, the worst rows, intervals and agreement.

Each function takes, by model, a table of predictions with its verdicts and labels.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations

import polars as pl

from cier.coherence.labels import (
    ANNOTATOR,
    LLM,
    annotators,
    cohens_kappa,
    human_labels,
    shown_rating,
    wilson_interval,
)
from cier.coherence.rule import CHANCE, COHERENCE, LIFT, coherence_metrics, is_coherent
from cier.report.table import Cell, Table, number

Judged = Mapping[str, pl.DataFrame]

BREAKDOWN = "5-coherence-by-rating"

_LEAST_COHERENT = 5
_UNJUDGED = {"refusal": "Refused", "empty": "Empty", "other": "Other reply"}


def coherence_tables(title: str, judged: Judged, brief: bool) -> Iterator[Table]:
    """Those that have a row. `brief` says whether the terminal shows the sentiment judge's."""
    by_stars = {
        model: table.drop_nulls("stars") for model, table in judged.items() if "stars" in table
    }
    tables = (
        _breakdown(title, by_stars, brief),
        _least_coherent(title, by_stars, brief),
        _llm(title, {model: table for model, table in judged.items() if LLM in table}),
        _human(title, {model: table for model, table in judged.items() if annotators(table)}),
        _agreement(title, [table for table in judged.values() if annotators(table)]),
    )
    return (table for table in tables if table.rows)


def _breakdown(title: str, judged: Judged, brief: bool) -> Table:
    rows: list[list[str | Cell]] = []
    for model, table in judged.items():
        nearest = (pl.col("predicted_rating") + 0.5).floor().clip(1, 5).alias("nearest")
        for (rating,), own in sorted(table.group_by(nearest), key=lambda group: group[0]):
            metrics = coherence_metrics(own["predicted_rating"], own["stars"], table["stars"])
            stars = own["expected_stars"].to_numpy().mean()
            figures = [number(rating, 0), number(len(own), 0), number(stars)]
            rows.append([model, *figures, *map(number, metrics.values())])
    header = [
        "Model",
        "Predicted",
        "Rows",
        "Judge's stars",
        *(each.name for each in (COHERENCE, CHANCE, LIFT)),
    ]
    note = (
        "By the nearest whole rating. Chance deals the model's explanations to its rows at random. "
        "If the text follows the rating, the judge's stars rise with it."
    )
    title = f"Coherence by predicted rating: {title}"
    return Table(title, header, rows, [note], BREAKDOWN, brief)


def _least_coherent(title: str, judged: Judged, brief: bool) -> Table:
    rows: list[list[str | Cell]] = []
    for model, table in judged.items():
        gap = (pl.col("expected_stars") - pl.col("predicted_rating")).abs()
        failed = table.filter(~is_coherent(table["predicted_rating"], table["stars"]))
        worst = failed.sort(gap, descending=True, maintain_order=True)
        worst = worst.unique("explanation", keep="first", maintain_order=True).head(_LEAST_COHERENT)
        rows += [
            [model, number(rating), number(stars, 0), text]
            for rating, stars, text in worst["predicted_rating", "stars", "explanation"].rows()
        ]
    header = ["Model", "Predicted", "Judged", "Explanation"]
    return Table(f"Least coherent: {title}", header, rows, [], "5-coherence-least", brief)


def _share(labels: pl.Series) -> str | Cell:
    if labels.is_empty():
        return ""
    share = float(labels.to_numpy().mean())
    low, high = wilson_interval(share, len(labels))
    numbers = {"": 100 * share, " low": 100 * low, " high": 100 * high}
    return Cell("{:.1f} ({:.1f}, {:.1f})".format(*numbers.values()), numbers)


def _llm(title: str, judged: Judged) -> Table:
    rows: list[list[str | Cell]] = [
        [
            model,
            judge,
            _share(own[LLM].drop_nulls()),
            number(own[LLM].count(), 0),
            *(number((own["llm_answer"] == answer).sum(), 0) for answer in _UNJUDGED),
            number((own["llm_input_tokens"] + own["llm_output_tokens"]).sum(), 0),
        ]
        for model, table in judged.items()
        for (judge,), own in table.drop_nulls("llm_model").group_by(
            "llm_model", maintain_order=True
        )
    ]
    header = ["Model", "Judge", "Coherent", "Judged", *_UNJUDGED.values(), "Tokens"]
    note = (
        "Percent of the judged rows, with a 95% Wilson interval. A refusal, an empty reply and any "
        "other reply than yes or no are unjudged."
    )
    return Table(f"LLM judge: {title}", header, rows, [note], "5-coherence-llm")


def _human(title: str, judged: Judged) -> Table:
    rows: list[list[str | Cell]] = [
        [model, _share(human_labels(table)), number(len(human_labels(table)), 0)]
        for model, table in judged.items()
    ]
    note = "Percent, with a 95% Wilson interval. A row counts as the mean of its labels."
    header = ["Model", "Coherent", "Labelled rows"]
    return Table(f"Human labels: {title}", header, rows, [note], "5-coherence-human")


def _agreement(title: str, tables: list[pl.DataFrame]) -> Table:
    rows: list[list[str | Cell]] = []
    if tables:
        everything = pl.concat(tables, how="diagonal_relaxed")
        people = sorted(annotators(everything))
        table = everything.filter(pl.any_horizontal(pl.col(name).is_not_null() for name in people))
        # A question that stood once on a sheet counts once.
        shown = pl.Series("shown", map(shown_rating, table["predicted_rating"]))
        table = table.group_by(shown, "explanation", maintain_order=True).agg(
            pl.all().drop_nulls().first()
        )
        judges = {"Calibrated judge": "calibrated", "LLM judge": LLM}
        labels = {name: table[column] for name, column in judges.items() if column in table}
        if "stars" in table:
            rule = pl.Series(is_coherent(table["predicted_rating"], table["stars"]))
            labels = {"Sentiment rule": rule.set(table["stars"].is_null(), None)} | labels
        persons = [(name.removeprefix(ANNOTATOR), table[name]) for name in people]
        pairs = [*combinations(persons, 2), *((j, p) for j in labels.items() for p in persons)]
        for (first, ones), (second, others) in pairs:
            both = pl.DataFrame({"a": ones, "b": others}).cast(pl.Float64).drop_nulls().to_numpy().T
            if both.size:
                kappa = cohens_kappa(*both)
                agree = number(100 * (both[0] == both[1]).mean(), 1)
                figures = [number(both.shape[1], 0), agree, "" if kappa is None else number(kappa)]
                rows.append([first, second, *figures])
    header = ["Labels of", "Against", "Questions", "Agree, %", "Cohen's κ"]
    note = "κ is 0 for agreement by chance, and undefined where both give one label throughout."
    return Table(f"Agreement: {title}", header, rows, [note], "5-coherence-agreement")
