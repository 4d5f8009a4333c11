"""The LLM judge's and people's labels on finished jobs, kept beside their predictions."""

import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl
from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from cier.coherence.human import export_sheets, import_sheets
from cier.coherence.labels import ANNOTATOR, LLM, label_metrics, sampled_rows
from cier.coherence.llm_settings import LlmSettings
from cier.errors import UserError
from cier.files import staged
from cier.report.results import HUMAN_LABELS, LLM_LABELS, Result, studies
from deployments.home import home
from flows.display import announce, say, showing_progress
from flows.finished import jobs_of
from flows.tracking import Run, Tracker


def _samples(results: Sequence[Result], rows: int) -> Iterator[tuple[Result, list[int]]]:
    """Of the jobs that rate and explain: the same rows for each, spread over a study's splits."""
    for study in studies(results):
        for result in study.results:
            if "coherence_bert" in result.figures:
                total = int(result.figures["test_rows"])
                if sample := sampled_rows(total, result.split, study.splits, rows):
                    yield result, sample


def _store(labels: pl.DataFrame, name: str, result: Result, run: Run | None) -> None:
    with staged(result.folder / name) as temporary:
        labels.write_parquet(temporary)
    if run:
        run.log_path(result.folder / name)
        run.log_metrics(label_metrics(labels))


@task(task_run_name="LLM judge", cache_policy=NO_CACHE)
def ask_llm(
    results: Sequence[Result], settings: LlmSettings, tracker: Tracker, parent: Run
) -> None:
    from cier.coherence.llm import LlmJudge, Sample

    chosen = list(_samples(results, settings.rows))
    samples = [
        Sample(result.predictions().table["predicted_rating", "explanation"], rows)
        for result, rows in chosen
    ]
    with showing_progress("LLM judge", get_run_logger().info) as show:
        judged = LlmJudge(settings, home("llm")).judge(samples, announce, show)
    for (result, _), labels in zip(chosen, judged, strict=True):
        run = tracker.reopen(result.run_id) if result.run_id else None
        _store(labels, LLM_LABELS, result, run)
        if run:
            _log_judge(labels, settings, run)
    if judged:
        _log_judge(pl.concat(judged), settings, parent)  # with the rows that have no run


def _log_judge(labels: pl.DataFrame, settings: LlmSettings, run: Run) -> None:
    from cier.coherence.llm import PROMPT

    # Tags, since a job can be judged again and a parameter cannot change.
    run.set_tags({"llm_model": settings.model, "llm_server": settings.server})
    versions = labels["llm_served_by"].drop_nulls().unique().sort().to_list()
    asked = settings.model_dump(include={"model", "rows", "reasoning"})
    run.log_json("llm_judge.json", asked | {"served_by": versions, "prompt": PROMPT})
    tokens = {name: float(labels[name].sum()) for name in labels.columns if "tokens" in name}
    rows = labels["llm_answer"].count()
    run.log_metrics({"llm_rows": rows, "llm_unjudged": rows - labels[LLM].count(), **tokens})


def export_for_people(
    runs: Sequence[str], models: Sequence[str], rows: int, annotators: Sequence[str], folder: Path
) -> None:
    chosen = list(_samples(jobs_of(Tracker(), runs).results, rows))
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
    length = export_sheets(samples, annotators, folder, home("annotations"))
    say(
        f"Wrote {len(annotators)} sheets of {length:,} rows to {folder}, from {', '.join(wanted)}. "
        f"Give each person theirs and instructions.txt. Then: cier annotate import {folder}"
    )


def import_from_people(sheets: Sequence[Path]) -> list[str]:
    """Gives the jobs that gained labels. A new label replaces that person's earlier one."""
    labels, empty = import_sheets(sheets, home("annotations"))
    tracker, run_ids = Tracker(), labels["run_id"].unique().sort().to_list()
    changed = 0
    for result in jobs_of(tracker, run_ids).results:
        if result.run_id not in run_ids:
            continue
        path, columns = result.folder / HUMAN_LABELS, {}
        if path.exists():
            columns = pl.read_parquet(path, glob=False).to_dict()
        for (name,), own in labels.filter(run_id=result.run_id).group_by("annotator"):
            blank = pl.Series([None] * int(result.figures["test_rows"]), dtype=pl.Float64)
            column = columns.get(ANNOTATOR + name, blank)
            changed += int((column[own["row"]] != own["label"]).sum())
            columns[ANNOTATOR + name] = column.scatter(own["row"], own["label"])
        _store(pl.DataFrame(columns), HUMAN_LABELS, result, tracker.reopen(result.run_id))
    people = ", ".join(labels["annotator"].unique().sort())
    say(
        f"Imported the labels of {people}."
        + f" {empty:,} rows were left empty." * bool(empty)
        + f" {changed:,} earlier labels were changed." * bool(changed)
    )
    return list(run_ids)
