"""The paper's tables for one study, with their significance tests and the models' costs."""

from collections.abc import Iterator, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from cier.coherence.labels import BY_LLM, LLM
from cier.metrics.catalogue import METRICS, keys_of
from cier.metrics.chance import LIFT
from cier.metrics.text import COMMONEST
from cier.models import FLOORS, ablations
from cier.report.coherence_tables import coherence_tables
from cier.report.examples import Example, examples_table
from cier.report.published import SIZES, Published, published_for
from cier.report.results import Entry, Study, describe_splits
from cier.report.significance import LEVEL, Comparison, Tester
from cier.report.table import RANKS_NOTE, Cell, Table

_SCHEDULES = ("cier-two-stage", "cier-vanilla")

_PUBLISHED_NOTE = (
    "Rows marked published are quoted from Liu et al. (2025), and take no part in ranks or tests. "
    "Their references and feature sets differ from model to model, and from ours."
)


class Layout(NamedTuple):
    number: int
    subject: str
    keys: Sequence[str]
    entries: list[Entry]

    @property
    def rivals(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.competes]

    @property
    def name(self) -> str:
        return f"{self.number}-{self.subject.lower()}"


def layouts(study: Study) -> Iterator[Layout]:
    """The tables of metrics that have a row, each with the columns that have a figure."""
    models = {entry.model for entry in study.entries}
    ablated = models & set(ablations()) - {"cier"}
    text, lifts = keys_of("explanations"), [each.key for each in LIFT.values()]
    coherence = [key for key in keys_of("coherence") if key != BY_LLM.key or _one_llm_judge(study)]
    for number, subject, keys, shown in (
        (0, "Lift", lifts, models),
        (2, "Explanations", text, models - ablated.difference(_SCHEDULES)),
        (4, "Ratings", keys_of("ratings"), models - ablated),
        (5, "Coherence", coherence, models),
        (6, "Ablations", ("rmse", *text), ablated and {"cier", *ablated, *FLOORS}),
        (7, "Chance", [key for key in keys_of("controls") if key not in lifts], models),
    ):
        own = [e for e in study.entries if e.model in shown and any(map(e.values, keys))]
        if own:
            yield Layout(number, subject, [k for k in keys if any(e.values(k) for e in own)], own)


def _one_llm_judge(study: Study) -> bool:
    """Whether one judge saw the same rows of every model. If not, only its own table has it."""
    judges: set[str] = set()
    samples: set[tuple[int, int]] = set()
    for table in study.judged.values():
        if LLM in table:
            asked = table.drop_nulls("llm_model")
            judges.update(asked["llm_model"])
            samples.update(asked.group_by("split").len().rows())  # a size decides a sample
    return len(judges) < 2 and len(samples) == len(dict(samples))


def paper_tables(study: Study, drawn: list[Example]) -> list[Table]:
    sizes = tuple(n for name in SIZES if (n := study.parameter(f"data.{name}")))
    published, tester = published_for(sizes), Tester()
    tables = [_dataset_table(study, sizes, published)] if sizes else []
    tested: list[tuple[int, Comparison]] = []
    for layout in layouts(study):
        comparisons = [
            comparison
            for key in layout.keys
            if METRICS[key].better
            for comparison in tester.against_the_best_other(layout.rivals, key)
        ]
        tables.append(_metrics_table(study, layout, comparisons, published))
        tested += [(layout.number, comparison) for comparison in comparisons]
    if drawn:
        tables.append(examples_table(study, drawn))
    tables += coherence_tables(study.title, study.judged, brief=False)
    tables.sort(key=lambda table: table.name[0])
    return [*tables, *_tests_tables(study, tested), _cost_table(study)]


def _dataset_table(study: Study, sizes: tuple[int, ...], published: Published | None) -> Table:
    named = {study.results[0].dataset: sizes}
    if published:
        named[f"{published.name} (published)"] = published.sizes
    rows = [[name, *(Cell(f"{n:,}", {"": n}) for n in counts)] for name, counts in named.items()]
    header = ["Dataset", *(name.capitalize() for name in SIZES)]
    return Table(f"Table 1. Data: {study.title}", header, rows, name="1-data")  # type: ignore[arg-type]


def _figure(entry: Entry, key: str, rank: int | None = None, sign: str = "") -> str | Cell:
    if not (values := entry.values(key)):
        return ""
    if len(values) < len(entry.by_split):
        sign += f" ({describe_splits(entry.splits_with(key))})"
    numbers = {"": fmean(values)} | ({" sd": stdev(values)} if len(values) > 1 else {})
    return Cell(" ± ".join(map(METRICS[key].show, numbers.values())) + sign, numbers, rank)


def _ranks(entries: Sequence[Entry], key: str) -> dict[Entry, int]:
    """Among those with every split that any has. Figures that print the same share a rank."""
    metric = METRICS[key]
    splits = sorted({split for entry in entries for split in entry.splits_with(key)})
    shown = {
        entry: metric.better * round(entry.mean(key), metric.decimals)
        for entry in entries
        if metric.better and entry.splits_with(key) == splits
    }
    podium = sorted(set(shown.values()), reverse=True)[:2]
    if len(podium) < 2:
        return {}
    return {entry: 1 + podium.index(value) for entry, value in shown.items() if value in podium}


def _metrics_table(
    study: Study, layout: Layout, comparisons: list[Comparison], published: Published | None
) -> Table:
    ranks = {key: _ranks(layout.rivals, key) for key in layout.keys}
    wins = {
        (each.entry, each.key)
        for each in comparisons
        if each.verdict == "better" and ranks[each.key].get(each.entry) == 1
    }
    quoted = dict(published.figures) if published else {}
    rows: list[list[str | Cell]] = []
    notes = [
        f"Test rows of {describe_splits(study.splits)}"
        + (": mean ± standard deviation." if len(study.splits) > 1 else ".")
        + f" {RANKS_NOTE}" * any(ranks.values())
        + " † Significantly better than the best other model." * bool(wins)
    ]
    for entry in layout.entries:
        figures = [
            _figure(entry, key, ranks[key].get(entry), " †" * ((entry, key) in wins))
            for key in layout.keys
        ]
        rows.append([study.name_of(entry), *figures])
        theirs = quoted.pop(entry.model, {})
        if theirs.keys() & layout.keys:
            cells = [
                Cell(theirs[k], {"": float(theirs[k])}) if k in theirs else "" for k in layout.keys
            ]
            rows.append([f"{entry.model} (published)", *cells])
    if len(rows) > len(layout.entries):
        notes.append(_PUBLISHED_NOTE)
    if layout.rivals != layout.entries:
        notes.append(
            f"Our models trained on {study.parameter('max_training_rows'):,} rows. An added row "
            "may have trained on all, so it takes no part in ranks or tests."
        )
    if any(sorted(entry.by_split) != study.splits for entry in layout.entries):
        notes.append("A row that lacks a split is not ranked, and is tested on the splits it has.")
    if layout.subject == "Lift":
        notes += _lift_notes(layout.entries)
    if "coherence_chance" in layout.keys:
        notes.append("The floor is chance: the same explanations, dealt to the rows at random.")
    return Table(
        f"Table {layout.number}. {layout.subject}: {study.title}",
        ["Model", *(METRICS[key].label for key in layout.keys)],
        rows,
        notes,
        layout.name,
    )


def _lift_notes(entries: Sequence[Entry]) -> Iterator[str]:
    yield (
        "What each model knows about its rows: its figure, less that of its own explanations dealt "
        "to the rows at random. One sentence for every row has a lift of 0."
    )
    for entry in entries:
        if entry.values(COMMONEST.key) and (share := entry.mean(COMMONEST.key)) > 50:
            yield f"{entry.label} writes one sentence for {share:.0f}% of the rows."


def _tests_tables(study: Study, tested: list[tuple[int, Comparison]]) -> Iterator[Table]:
    """Each column's leader against the runner-up, and then every test."""

    def row(number: int, test: Comparison) -> list[str | Cell]:
        metric, margin = METRICS[test.key], test.margin
        numbers = {"": test.difference, " low": test.difference - margin}
        numbers[" high"] = test.difference + margin
        shown = "{} ({}, {})".format(*(metric.show(value, "+") for value in numbers.values()))
        return [
            f"{number}: {metric.name}",
            study.name_of(test.entry),
            test.rival.label,
            Cell(shown, numbers),
            Cell("< 0.001" if test.p < 0.001 else f"{test.p:.3f}", {"": test.p}),
            test.verdict,
        ]

    header = ["Table", "Model", "Best other", "Difference", "p", "Verdict"]
    notes = [
        f"Differences with {1 - LEVEL:.0%} intervals. Intervals and p-values are corrected for all "
        "pairs of models in the column (Bonferroni)."
    ]
    if any(len(test.splits) > 1 for _, test in tested):
        notes.append("Over splits, which overlap: Nadeau and Bengio's corrected resampled t-test.")
    if any(len(test.splits) == 1 for _, test in tested):
        notes.append(
            "On one split: a jackknife over groups of users, blind to the chance in training."
        )
    leads = [(n, test) for n, test in tested if test.difference * METRICS[test.key].better > 0]
    if leads:
        rows = [row(*each) for each in leads]
        yield Table(f"Is the lead significant? {study.title}", header, rows, notes, "leads")
    if tested:
        rows = [row(*each) for each in tested]
        yield Table(f"Every test: {study.title}", header, rows, notes, "tests", brief=False)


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
    rows = [[study.name_of(entry), *(_figure(entry, key) for key in keys)] for entry in entries]
    header = ["Model", *(METRICS[key].label for key in keys)]
    return Table(f"Cost: {study.title}", header, rows, notes, "cost")
