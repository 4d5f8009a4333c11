"""The LLM judge's and people's labels on finished jobs, kept beside their predictions."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from cier.chat.settings import LlmSettings
from cier.coherence.human import import_sheets, merged_labels
from cier.coherence.labels import label_metrics
from cier.data.predictions import HUMAN_LABELS, LLM_LABELS
from cier.display import say, showing_progress
from cier.files import staged, write_json
from cier.report.label_samples import label_samples
from cier.report.results import Result
from cier_flows.home import home
from cier_flows.messages import announce
from cier_flows.tracking.finished import PREDICTIONS_KEY, jobs_of, with_predictions
from cier_flows.tracking.flow_runs import Parent
from cier_flows.tracking.run import Run
from cier_flows.tracking.store import Tracker


def _sharing(result: Result, tracker: Tracker) -> list[Run]:
    """The jobs that have this one's predictions, and so its labels."""
    own = tracker.get(result.run_id) if result.run_id else None  # an added row has no run
    if own and PREDICTIONS_KEY in own.tags:
        return list(with_predictions(tracker, own.tags[PREDICTIONS_KEY]))
    return [own] if own else []


def _store(labels: pl.DataFrame, name: str, result: Result, runs: list[Run]) -> list[Run]:
    """Gives those of the runs that MLflow still takes figures for."""
    for folder in {result.folder, *(run.folder for run in runs)}:
        with staged(folder / name) as temporary:
            labels.write_parquet(temporary)
    for run in runs:
        run.publish(name)
    active = [run for run in runs if run.info.lifecycle_stage == "active"]
    for run in active:
        run.log_metrics(label_metrics(labels))
    return active


@task(name="LLM judge", task_run_name="LLM judge", cache_policy=NO_CACHE)
def ask_llm(results: Sequence[Result], settings: LlmSettings, parent: Parent) -> None:
    from cier.coherence.llm import LlmJudge, Sample

    chosen = list(label_samples(results, settings.rows))
    samples = [
        Sample(result.predictions().table["predicted_rating", "explanation"], rows)
        for result, rows in chosen
    ]
    with showing_progress("LLM judge", get_run_logger().info) as show:
        judged = LlmJudge(settings, home("llm")).judge(samples, announce, show)
    for (result, _), labels in zip(chosen, judged, strict=True):
        for run in _store(labels, LLM_LABELS, result, _sharing(result, parent.tracker)):
            _log_judge(labels, settings, run)
    if judged:
        _log_judge(pl.concat(judged), settings, parent.run)  # with the rows that have no run


def _log_judge(labels: pl.DataFrame, settings: LlmSettings, run: Run) -> None:
    from cier.coherence.llm import how_it_judged, usage

    # Tags, since a job can be judged again and a parameter cannot change.
    run.set_tags({"llm_model": settings.model, "llm_server": settings.server})
    write_json(run.folder / "llm_judge.json", how_it_judged(labels, settings))
    run.publish("llm_judge.json")
    run.log_metrics(usage(labels))


def import_from_people(sheets: Sequence[Path]) -> list[str]:
    """Gives the ids of the jobs that gained labels."""
    labels, empty = import_sheets(sheets, home("annotations"))
    tracker, run_ids, changed = Tracker(), labels["run_id"].unique().sort().to_list(), 0
    for result in jobs_of(tracker, run_ids).results:
        if len(own := labels.filter(run_id=result.run_id)):
            runs, rows = _sharing(result, tracker), int(result.figures["test_rows"])
            stored = [run.fetched(HUMAN_LABELS) for run in runs]
            merged, replaced = merged_labels(stored, own, rows)
            _store(merged, HUMAN_LABELS, result, runs)
            changed += replaced
    say(f"Imported the labels of {', '.join(labels['annotator'].unique().sort())}.")
    if empty:
        say(f"{empty:,} rows were left empty.")
    if changed:
        say(f"{changed:,} earlier labels were changed.")
    return list(run_ids)
