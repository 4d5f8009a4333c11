"""Which rows of which jobs the LLM judge and people are asked to label."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cier.coherence.human import export_sheets
from cier.coherence.labels import sampled_rows
from cier.coherence.rule import COHERENCE
from cier.errors import UserError
from cier.report.results import Result
from cier.report.studies import studies


def label_samples(results: Iterable[Result], rows: int) -> Iterator[tuple[Result, list[int]]]:
    """Of the jobs that rate and explain: the same rows for each, spread over a study's splits.

    Only a model's first seed is labelled, so that more seeds cost no more.
    """
    for study in studies(result for result in results if result.is_tested):
        for result in (entry.first(n) for entry in study.entries for n in entry.splits):
            if COHERENCE.key in result.figures:
                total = int(result.figures["test_rows"])
                if sample := sampled_rows(total, result.split, study.splits, rows):
                    yield result, sample


def export_for_people(
    results: Sequence[Result],
    models: Sequence[str],
    rows: int,
    annotators: Sequence[str],
    folder: Path,
    keys: Path,
) -> str:
    """Write a sheet for each annotator, and say what to do next."""
    chosen = list(label_samples(results, rows))
    offered = list(dict.fromkeys(result.model for result, _ in chosen))
    if not offered:
        raise UserError("No model of these runs both rates and explains. Choose other runs.")
    wanted = [name.lower() for name in models] or offered
    if absent := [name for name in wanted if name not in offered]:
        raise UserError(
            f"These runs have nothing of {absent[0]} to label. Choose from: {', '.join(offered)}."
        )
    samples = {
        result.run_id: result.predictions().table.with_row_index("row")[sample]
        for result, sample in chosen
        if result.model in wanted
    }
    # Not a and b every time, or the next two people's labels would replace these.
    suffix = secrets.token_hex(2)
    annotators = annotators or [f"a-{suffix}", f"b-{suffix}"]
    length = export_sheets(samples, annotators, folder, keys)
    return (
        f"Wrote {len(annotators)} sheets of {length:,} rows to {folder}, from {', '.join(wanted)}. "
        f"Give each person theirs and instructions.txt. Then: cier annotate import {folder}"
    )
