"""The second paper's two tables, with intervals over seeds and the controls."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean, mode

from cier.metrics.ranking import average_improvement
from cier.report.results import Entry, Result, Study, title_of
from cier.report.significance import resampled_spread, t_test
from cier.report.styles import STYLES
from cier.report.table import Cell, Table
from cier.sentiment import BASELINE, CLASSIFIERS, MEAN_FILL, ROWS

RANKING = ("map", "ndcg_at_30", "precision_at_30")
_INTERVALS = (
    "Means over {} seeds, ± a 95% interval with Nadeau and Bengio's correction for splits that "
    "share rows."
)
_PUBLISHED = "The published protocol, which scores training rows and overstates. "


def sentiment_studies(results: Iterable[Result]) -> list[Study]:
    """One for each run of the flow, since another's seeds or settings may differ."""
    runs: dict[str, list[Result]] = {}
    for result in results:
        runs.setdefault(result.parameters["study"], []).append(result)
    found = []
    for own in runs.values():
        entries = [Entry(name, name, {r.split: r for r in own if r.model == name}) for name in ROWS]
        found.append(Study(title_of(own), [entry for entry in entries if entry.by_split]))
    return found


def sentiment_tables(study: Study) -> Iterator[Table]:
    has_classifiers = any(entry.values("accuracy") for entry in study.entries)
    if has_classifiers:
        yield _classifiers(study, "")
    yield _recommenders(study, "")
    if has_classifiers and any(entry.model == MEAN_FILL for entry in study.entries):
        yield _against_the_mean(study)
    if any(entry.values("published_map") for entry in study.entries):
        if has_classifiers:
            yield _classifiers(study, "published_")
        yield _recommenders(study, "published_")


def _interval(study: Study, values: Sequence[float], comparisons: int = 1) -> float | None:
    if len(values) < 2:
        return None
    test = float(study.parameter("test_share") or 0)
    return t_test(0, resampled_spread(values, test / (1 - test)), comparisons)[1]


def _cell(study: Study, values: Sequence[float], decimals: int, comparisons: int = 1) -> str | Cell:
    if not values:
        return ""
    numbers = {"": fmean(values)}
    if (interval := _interval(study, values, comparisons)) is not None:
        numbers[" interval"] = interval
    return Cell(" ± ".join(f"{value:z.{decimals}f}" for value in numbers.values()), numbers)


def _table(
    study: Study,
    prefix: str,
    title: str,
    header: list[str],
    rows: Sequence[Sequence[str | Cell]],
    name: str,
    note: str,
) -> Table:
    seeds = len(study.splits)
    notes = [
        _PUBLISHED * bool(prefix) + note,
        _INTERVALS.format(seeds) if seeds > 1 else "One seed, so no intervals.",
    ]
    title += ", as published (training rows as truth)" * bool(prefix)
    return Table(
        f"{title}: {study.title}", ["Model", *header], rows, notes, prefix.replace("_", "-") + name
    )


def _classifiers(study: Study, prefix: str) -> Table:
    keys = ("accuracy", "f1")
    entries = [entry for entry in study.entries if entry.values("accuracy")]
    sources = [("majority class", entries[0], "majority_")]
    sources += [(study.name_of(entry), entry, "") for entry in entries]
    rows = [
        [name, *(_cell(study, entry.values(prefix + kind + key), 3) for key in keys)]
        for name, entry, kind in sources
    ]
    note = (
        "Over the kept and the hidden rows."
        if prefix
        else "On the hidden rows, which no classifier trained on."
    )
    header = [STYLES[key].label for key in keys]
    return _table(study, prefix, "Table 1. Rating from text", header, rows, "1-classifiers", note)


def _recommenders(study: Study, prefix: str) -> Table:
    def metrics(result: Result) -> dict[str, float]:
        return {key: result.figures[prefix + key] for key in RANKING}

    baseline = next((entry.by_split for entry in study.entries if entry.model == BASELINE), {})
    rows = []
    for entry in study.entries:
        gains = [
            average_improvement(metrics(result), metrics(baseline[seed]))
            for seed, result in entry.by_split.items()
            if seed in baseline and entry.model != BASELINE
        ]
        row = [
            study.name_of(entry),
            *(_cell(study, entry.values(prefix + key), 4) for key in RANKING),
        ]
        row.append("" if None in gains else _cell(study, [gain or 0 for gain in gains], 1))
        if not prefix:
            chosen = list(
                zip(entry.values("als_rank"), entry.values("als_regularisation"), strict=True)
            )
            row += [
                _cell(study, entry.values("rmse"), 3),
                "{:g}, {:g}".format(*mode(chosen)) if chosen else "",
            ]
        rows.append(row)
    header = [*(STYLES[key].label for key in RANKING), "Avg. imp. %"]
    if prefix:
        setting = study.parameter("als.published")
        note = f"Rank and regularisation {setting}; no item is left out as seen."
    else:
        header += [STYLES["rmse"].label, "Rank, reg."]
        note = (
            f"Test rows, with seen items left out. The improvement is over {BASELINE}. Validation "
            "NDCG chose each seed's rank and regularisation, of which the commonest is shown; "
            "validation RMSE chose others for RMSE."
        )
    return _table(study, prefix, "Table 2. Recommenders", header, rows, "2-recommenders", note)


def _against_the_mean(study: Study) -> Table:
    """Any filling adds the fact of a review. Only a gain over the mean is sentiment's."""
    by_name = {entry.model: entry for entry in study.entries}
    control, tested = by_name[MEAN_FILL], [by_name[name] for name in CLASSIFIERS if name in by_name]
    rows = []
    for entry in tested:
        seeds = sorted(entry.by_split.keys() & control.by_split.keys())
        row: list[str | Cell] = [study.name_of(entry)]
        for key in ("ndcg_at_30", "rmse"):
            gaps = [
                entry.by_split[n].figures[key] - control.by_split[n].figures[key] for n in seeds
            ]
            interval = _interval(study, gaps, len(tested))
            verdict = "untested" if interval is None else "unclear"
            if interval and abs(fmean(gaps)) > interval:
                verdict = "helps" if fmean(gaps) * STYLES[key].better > 0 else "hurts"
            row += [_cell(study, gaps, 4, len(tested)), verdict]
        rows.append(row)
    header = ["NDCG@30 gap ↑", "In ranking", "RMSE gap ↓", "In rating"]
    note = f"Each classifier minus {MEAN_FILL}, seed by seed, with Bonferroni's correction."
    return _table(study, "", "Does sentiment help?", header, rows, "3-sentiment", note)
