"""The paper's tables for one study, with their significance tests and the models' costs."""

import re
from collections.abc import Sequence
from statistics import stdev

from cier.metrics.catalogue import METRICS, keys_of
from cier.metrics.metric import Metric
from cier.models import FLOORS
from cier.report.coherence_tables import coherence_tables
from cier.report.examples import Example, examples_table
from cier.report.history_table import history_table
from cier.report.layouts import Layout, layouts
from cier.report.notes import PUBLISHED_NOTE, layout_notes, rows_note
from cier.report.published import SIZES, Published, published_for
from cier.report.significance import Comparison, Tester
from cier.report.significance_tables import Tested, significance_tables
from cier.report.studies import Entry, Study, describe_seeds, describe_splits
from cier.report.table import RANKS_NOTE, Cell, Table

_SUMMARY = [METRICS[key] for key in ("rmse", "match", "fmr_lift", "coherence_bert", "steerability")]


def paper_tables(study: Study, drawn: list[Example]) -> list[Table]:
    sizes = tuple(n for name in SIZES if (n := study.parameter(f"data.{name}")))
    published, tester = published_for(sizes), Tester()
    tables = [_dataset_table(study, sizes, published)] if sizes else []
    tested: list[Tested] = []
    for layout in layouts(study):
        leads: list[Comparison] = []
        lifts: list[Comparison] = []
        for metric in layout.metrics:
            if metric.better and not study.is_smoke:
                leads += tester.against_the_best_other(layout.rivals, metric)
                lifts += tester.against_chance(layout.rivals, metric)
        tables.append(_metrics_table(study, layout, leads, lifts, published))
        tested += [(layout, test) for test in (*leads, *lifts)]
    if drawn:
        tables.append(examples_table(study, drawn))
    tables += [*coherence_tables(study.title, study.judged, brief=False), *history_table(study)]
    tables.sort(key=lambda table: int(re.split(r"\D", table.name)[0]))
    return [*tables, *significance_tables(study, tested), _cost_table(study)]


def summary_table(study: Study) -> Table:
    """A few figures of each model, for a terminal."""
    metrics = [m for m in _SUMMARY if any(entry.values(m.key) for entry in study.entries)]
    rows = [
        [
            study.name_of(entry) + (" (floor)" if entry.model in FLOORS else ""),
            *(_figure(entry, metric) for metric in metrics),
        ]
        for entry in study.entries
        if any(entry.values(metric.key) for metric in metrics)
    ]
    note = f"{rows_note(study)} By chance, match is 50 and a lift is 0."
    header = ["Model", *(metric.label for metric in metrics)]
    return Table(f"Summary: {study.title}", header, rows, [note], "summary")


def _dataset_table(study: Study, sizes: tuple[int, ...], published: Published | None) -> Table:
    named = {study.results[0].dataset: sizes}
    if published:
        named[f"{published.name} (published)"] = published.sizes
    rows = [[name, *(Cell(f"{n:,}", {"": n}) for n in counts)] for name, counts in named.items()]
    header = ["Dataset", *(name.capitalize() for name in SIZES)]
    return Table(f"Table 1. Data: {study.title}", header, rows, name="1-data")  # type: ignore[arg-type]


def _figure(entry: Entry, metric: Metric, rank: int | None = None, sign: str = "") -> str | Cell:
    if not (values := entry.values(metric.key)):
        return ""
    if (splits := entry.splits_with(metric.key)) != entry.splits:
        sign += f" ({describe_splits(splits)})"
    if (seeds := entry.seeds_with(metric.key)) != entry.seeds:
        sign += f" ({describe_seeds(seeds)})"
    numbers = {"": entry.mean(metric.key)} | ({" sd": stdev(values)} if len(values) > 1 else {})
    return Cell(" ± ".join(map(metric.show, numbers.values())) + sign, numbers, rank)


def _ranks(entries: Sequence[Entry], metric: Metric) -> dict[Entry, int]:
    """Among those with every split that any has. Figures that print the same share a rank."""
    key = metric.key
    splits = sorted({split for entry in entries for split in entry.splits_with(key)})
    shown = {
        entry: metric.better * round(entry.mean(key), metric.decimals)
        for entry in entries
        if metric.better and splits and entry.splits_with(key) == splits
    }
    podium = sorted(set(shown.values()), reverse=True)[:2]
    if len(podium) < 2:
        return {}
    return {entry: 1 + podium.index(value) for entry, value in shown.items() if value in podium}


def _metrics_table(
    study: Study,
    layout: Layout,
    leads: list[Comparison],
    lifts: list[Comparison],
    published: Published | None,
) -> Table:
    ranks = {metric: _ranks(layout.rivals, metric) for metric in layout.metrics}
    wins = {
        (each.entry, each.metric)
        for each in leads
        if each.verdict == "better" and ranks[each.metric].get(each.entry) == 1
    }
    above_chance = {(each.entry, each.metric) for each in lifts if each.verdict == "better"}

    def figure(entry: Entry, metric: Metric) -> str | Cell:
        marked = {" *": above_chance, " †": wins}
        signs = "".join(sign for sign, cells in marked.items() if (entry, metric) in cells)
        return _figure(entry, metric, ranks[metric].get(entry), signs)

    quoted, keys = dict(published.figures) if published else {}, [m.key for m in layout.metrics]
    rows: list[list[str | Cell]] = []
    for entry in layout.entries:
        rows.append([study.name_of(entry), *(figure(entry, metric) for metric in layout.metrics)])
        theirs = quoted.pop(entry.model, {})
        if theirs.keys() & keys:
            cells = [Cell(theirs[k], {"": float(theirs[k])}) if k in theirs else "" for k in keys]
            rows.append([f"{entry.model} (published)", *cells])
    legend = {
        RANKS_NOTE: any(ranks.values()),
        "* Significantly above chance.": lifts,
        "† Significantly better than the best other model.": wins,
    }
    notes = [" ".join([rows_note(study), *(note for note, used in legend.items() if used)])]
    if len(rows) > len(layout.entries):
        notes.append(PUBLISHED_NOTE)
    notes += layout_notes(study, layout)
    title = f"Table {layout.number}. {layout.subject}: {study.title}"
    header = ["Model", *(metric.label for metric in layout.metrics)]
    return Table(title, header, rows, notes, layout.name)


def _cost_table(study: Study) -> Table:
    entries = [entry for entry in study.entries if entry.values("training_seconds")]
    keys = [key for key in keys_of("cost") if any(entry.values(key) for entry in entries)]
    devices = sorted(
        {each.parameters["device"] for each in study.results if "device" in each.parameters}
    )
    notes = [
        f"For one split, on {' and '.join(devices)}. Memory is the training process's, with its "
        "libraries. A model that reuses another's weights shows the cost of training those."
    ]
    rows = [
        [study.name_of(entry), *(_figure(entry, METRICS[key]) for key in keys)] for entry in entries
    ]
    header = ["Model", *(METRICS[key].label for key in keys)]
    return Table(f"Cost: {study.title}", header, rows, notes, "cost")
