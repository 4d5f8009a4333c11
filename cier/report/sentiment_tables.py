"""The second paper's two tables, with intervals over seeds and the controls."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean, mode

from cier.metrics.catalogue import METRICS, keys_of
from cier.metrics.ranking import average_improvement
from cier.report.results import Result
from cier.report.significance import resampled_spread, t_test
from cier.report.studies import Entry, Study, title_of
from cier.report.table import Cell, Table
from cier.sentiment import BASELINE, POPULAR, ROWS, TRUE_RATINGS

RANKING = keys_of("ranking")
_INTERVALS = (
    "Means over {} seeds, ± a 95% interval with Nadeau and Bengio's correction for splits that "
    "share rows."
)
_PUBLISHED = "The published protocol, which scores training rows and overstates. "


def sentiment_studies(results: Iterable[Result]) -> list[Study]:
    """One for each run of the flow, since another's seeds or settings may differ."""
    runs: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda result: result.split):
        runs.setdefault(result.parameters["study"], []).append(result)
    found = []
    for own in runs.values():
        entries = [Entry(name, name, [r for r in own if r.model == name]) for name in ROWS]
        found.append(Study(title_of(own), [entry for entry in entries if entry.results]))
    return found


def sentiment_tables(study: Study) -> Iterator[Table]:
    has_classifiers = any(entry.values("accuracy") for entry in study.entries)
    if has_classifiers:
        yield _classifiers(study, "")
    yield _recommenders(study, "")
    if has_classifiers:
        yield _against_shuffled(study)
    if any(entry.values("published_map") for entry in study.entries):
        if has_classifiers:
            yield _classifiers(study, "published_")
        yield _recommenders(study, "published_")


def _share(study: Study, name: str) -> float:
    return float(study.parameter(f"{name}_share") or 0)


def _odds(study: Study, name: str = "test") -> float:
    """How many rows have this role for each one that is left."""
    return _share(study, name) / (1 - _share(study, name))


def _interval(values: Sequence[float], scored_to_trained: float, comparisons: int) -> float | None:
    if len(values) < 2:
        return None
    return t_test(0, resampled_spread(values, scored_to_trained), comparisons)[1]


def _cell(
    scored_to_trained: float, values: Sequence[float], decimals: int, comparisons: int = 1
) -> str | Cell:
    if not values:
        return ""
    numbers = {"": fmean(values)}
    if (interval := _interval(values, scored_to_trained, comparisons)) is not None:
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
        _PUBLISHED + note if prefix else note,
        _INTERVALS.format(seeds) if seeds > 1 else "One seed, so no intervals.",
    ]
    if prefix:
        title += ", as published (training rows as truth)"
    return Table(
        f"{title}: {study.title}", ["Model", *header], rows, notes, prefix.replace("_", "-") + name
    )


def _classifiers(study: Study, prefix: str) -> Table:
    keys = keys_of("classifiers")
    entries = [entry for entry in study.entries if entry.values("accuracy")]
    odds = _odds(study, "hidden") / (1 - _share(study, "validation"))
    sources = [("majority class", max(entries, key=lambda each: len(each.results)), "majority_")]
    sources += [(study.name_of(entry), entry, "") for entry in entries]
    rows = [
        [name, *(_cell(odds, entry.values(prefix + kind + key), 3) for key in keys)]
        for name, entry, kind in sources
    ]
    note = (
        "Over the kept and the hidden rows."
        if prefix
        else "On the hidden rows, which no classifier trained on."
    )
    header = [METRICS[key].label for key in keys]
    return _table(study, prefix, "Table 1. Rating from text", header, rows, "1-classifiers", note)


def _recommenders(study: Study, prefix: str) -> Table:
    def metrics(result: Result) -> dict[str, float]:
        return {key: result.figures[prefix + key] for key in RANKING}

    baseline = {result.split: result for result in study.results if result.model == BASELINE}
    rows = []
    for entry in study.entries:
        gains = [
            average_improvement(metrics(result), metrics(baseline[result.split]))
            for result in entry.results
            if result.split in baseline and entry.model != BASELINE
        ]
        row = [
            study.name_of(entry),
            *(_cell(_odds(study), entry.values(prefix + key), 4) for key in RANKING),
        ]
        row.append(
            "undefined" if None in gains else _cell(_odds(study), [gain or 0 for gain in gains], 1)
        )
        if not prefix:
            chosen = list(
                zip(entry.values("als_rank"), entry.values("als_regularisation"), strict=True)
            )
            row += [
                _cell(_odds(study), entry.values("rmse"), 3),
                "{:g}, {:g}".format(*mode(chosen)) if chosen else "",
            ]
        rows.append(row)
    header = [*(METRICS[key].label for key in RANKING), "Avg. imp. %"]
    if prefix:
        setting = tuple(study.parameter("als.published"))
        note = f"Rank and regularisation {setting}; no item is left out as seen."
    else:
        header += [METRICS["rmse"].label, "Rank, reg."]
        note = (
            f"Test rows, with seen items left out. The improvement is over {BASELINE}, if it has a "
            "hit at every seed. Validation "
            "NDCG chose each seed's rank and regularisation, of which the commonest is shown; "
            f"validation RMSE chose others for RMSE. The RMSE of {POPULAR} is the mean rating's."
        )
    return _table(study, prefix, "Table 2. Recommenders", header, rows, "2-recommenders", note)


def _against_shuffled(study: Study) -> Table:
    """ALS also reacts to how high and how spread the filled ratings are, which a shuffle keeps."""
    tested = [entry for entry in study.entries if entry.values("shuffled_rmse")]
    keys, rows = ("ndcg_at_30", "rmse"), []
    comparisons = len(tested) * len(keys)
    for entry in tested:
        row: list[str | Cell] = [study.name_of(entry)]
        for key in keys:
            pairs = zip(entry.values(key), entry.values(f"shuffled_{key}"), strict=True)
            gaps = [own - shuffled for own, shuffled in pairs]
            interval = _interval(gaps, _odds(study), comparisons)
            verdict = "untested" if interval is None or study.is_smoke else "unclear"
            if verdict == "unclear" and interval and abs(fmean(gaps)) > interval:
                verdict = "helps" if fmean(gaps) * METRICS[key].better > 0 else "hurts"
            row += [_cell(_odds(study), gaps, 4, comparisons), verdict]
        rows.append(row)
    gaps_of = [METRICS[key]._replace(name=f"{METRICS[key].name} gap").label for key in keys]
    header = [gaps_of[0], "In ranking", gaps_of[1], "In rating"]
    note = (
        "Each row minus itself with its filled ratings shuffled, with intervals widened for every "
        f"test in the table (Bonferroni). Where even {TRUE_RATINGS} is unclear, these data cannot "
        "show that a classifier helps."
    )
    return _table(study, "", "Does sentiment help?", header, rows, "3-sentiment", note)
