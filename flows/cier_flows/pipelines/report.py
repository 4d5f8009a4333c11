"""The `cier-report` flow, which rebuilds a report from finished runs."""

import shlex
from dataclasses import replace
from pathlib import Path

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE

from cier.chat.settings import LlmSettings
from cier.data.predictions import PREDICTIONS
from cier.display import showing_progress
from cier.errors import UserError
from cier.jobs.judging import MEMO, judge_and_score
from cier.jobs.orders import find_dataset
from cier.metrics.further import checked_names
from cier.protocol import protocol_of
from cier.report.build import Report
from cier.report.outside import adopt, named_files
from cier.report.rescoring import with_metrics
from cier.report.results import Result
from cier.training.runtime import Runtime
from cier_flows.commands import command_line
from cier_flows.home import home
from cier_flows.labelling import ask_llm
from cier_flows.messages import announce, for_the_form
from cier_flows.pipelines import parameters as form
from cier_flows.reporting import publish
from cier_flows.tracking.finished import jobs_of
from cier_flows.tracking.flow_runs import parent_run
from cier_flows.tracking.store import Tracker


@flow(name="cier-report", persist_result=False)
@for_the_form
def report(
    runs: list[str] = [],
    add: list[str] = [],
    llm_judge: LlmSettings = LlmSettings(),
    metrics: form.Metrics = [],
) -> Report:
    """Rebuild the tables, tests and plots from finished runs.

    Args:
        runs: MLflow ids of benchmarks or of single jobs. Empty: the latest benchmark.
        add: NAME=FILE, for a row from anyone's predictions. Repeat a name, or have a split column.
        llm_judge: Off unless enabled.
    """
    files, asked, jobs = named_files(add), checked_names(metrics), jobs_of(Tracker(), runs)
    tested = [result for result in jobs.results if result.is_tested]
    if not tested and not any(result.is_of_study for result in jobs.results):
        raise UserError("These runs have no job that finished on test rows. Choose others.")
    datasets = dict.fromkeys(result.dataset for result in jobs.results)
    command = command_line(
        "report", runs or [jobs.origins[0].run_id], metrics=metrics, **llm_judge.as_options()
    ) + "".join(f" --add {shlex.quote(each)}" for each in add)
    with parent_run("report", ", ".join(datasets), command) as parent:
        parent.run.log_parameters({"runs": runs or "latest", "add": add, "metrics": metrics})
        for number, (name, path) in enumerate(files):
            folder = parent.run.folder / "added" / str(number)
            for new, cut_rows in adopt(name, path, tested, folder, jobs.results, home("datasets")):
                cut = f" {cut_rows:,} explanations were cut to max_tokens." if cut_rows else ""
                announce(f"{path} holds split {new.split} of {new.dataset}.{cut}")
                jobs.results.append(_score(new))
        if llm_judge.enabled:
            ask_llm(jobs.results, llm_judge, parent)
        for number, result in enumerate(jobs.results):
            if asked and result.is_tested:
                folder = parent.run.folder / "measured" / str(number)
                jobs.results[number] = _measure(result, asked, folder)
        return publish(jobs, parent)


@task(name="score", task_run_name="score {result.model}", cache_policy=NO_CACHE)
def _score(result: Result) -> Result:
    if not (dataset := find_dataset(result.parameters, home("datasets"))):
        announce(f"{home()} has no copy of {result.dataset}, so invented features are not counted.")
    # A run's record never decides what code is imported.
    metrics = [name for name in result.parameters.get("metrics", []) if ":" not in name]
    if own := [name for name in result.parameters.get("metrics", []) if ":" in name]:
        announce(f"{result.model} gets your own metrics only if named: --metrics {','.join(own)}")
    with showing_progress(result.model, get_run_logger().info) as show:
        figures = judge_and_score(
            result.folder / PREDICTIONS,
            result.folder,
            protocol=protocol_of(result.parameters),
            metrics=metrics,
            dataset=dataset,
            split=result.split,
            device=Runtime().resolved().device,
            listener=show,
            memo=home(MEMO),
        )
    return replace(result, figures={**result.figures, **figures})


@task(name="measure", task_run_name="measure {result.model}", cache_policy=NO_CACHE)
def _measure(result: Result, metrics: tuple[str, ...], folder: Path) -> Result:
    with showing_progress(result.model, get_run_logger().info) as show:
        return with_metrics(result, metrics, folder, Runtime().resolved().device, show)
