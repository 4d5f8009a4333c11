"""What a reader must know of a table of metrics, beyond its header."""

from collections.abc import Iterator

from cier.coherence.rule import CHANCE
from cier.metrics.text import COMMONEST
from cier.models import FLOORS
from cier.report.layouts import KNOWLEDGE, Layout
from cier.report.studies import Study, describe_seeds, describe_splits

SMOKE_NOTE = "The smoke preset only tries each stage: its figures mean nothing."
PUBLISHED_NOTE = (
    "Rows marked published are quoted from Liu et al. (2025), and take no part in ranks or tests. "
    "Their references and feature sets differ from model to model, and from ours."
)


def rows_note(study: Study) -> str:
    seeds = f", {describe_seeds(study.seeds)}" if len(study.seeds) > 1 else ""
    has_spread = len(study.splits) > 1 or seeds
    return f"Test rows of {describe_splits(study.splits)}{seeds}" + (
        ": mean ± standard deviation." if has_spread else "."
    )


def layout_notes(study: Study, layout: Layout) -> Iterator[str]:
    if layout.subject == KNOWLEDGE:
        yield (
            "A lift is a figure less that of the same explanations dealt to the rows at random. "
            "Any one sentence for every row has lifts of 0, and a match of 50."
        )
    if layout.subject in (KNOWLEDGE, "Explanations"):
        for entry in layout.entries:
            share = entry.mean(COMMONEST.key) if entry.values(COMMONEST.key) else 0
            if share > 50 and entry.model != "constant":
                yield f"{entry.label} writes one sentence for {share:.0f}% of the rows."
    floors = {entry.model: None for entry in layout.entries if entry.model in FLOORS}
    if floors and layout.number not in (7, 8):
        described = "; ".join(f"{name} is {FLOORS[name]}" for name in floors)
        yield f"Floors, which a model must beat: {described}."
    if CHANCE in layout.metrics:
        yield "The floor is chance: the same explanations, dealt to the rows at random."
    if layout.rivals != layout.entries:
        yield (
            f"Our models trained on {study.parameter('max_training_rows'):,} rows. An added row "
            "may have trained on all, so it takes no part in ranks or tests."
        )
    if any(entry.splits != study.splits for entry in layout.entries):
        yield "A row that lacks a split is not ranked, and is tested on the splits it has."
    for entry in layout.entries:
        if entry.seeds and entry.seeds != study.seeds:
            yield f"{entry.label} has only {describe_seeds(entry.seeds)}."
        for split in entry.splits:
            seeds = [each.seed or 0 for each in entry.results if each.split == split]
            if len(seeds) < len(entry.seeds):
                yield f"{entry.label} has only {describe_seeds(seeds)} on split {split}."
    for metric in layout.metrics:
        if metric.key in study.redefined:
            yield f"{metric.name} is left out where an earlier version of its code measured it."
