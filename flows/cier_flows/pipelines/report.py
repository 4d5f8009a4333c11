"""The `cier-report` flow, which rebuilds a report from finished runs."""

from dataclasses import replace

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE

from cier.coherence.llm_settings import LlmSettings
from cier.data.predictions import PREDICTIONS
from cier.display import showing_progress
from cier.errors import UserError
from cier.jobs.judging import judge_and_score
from cier.jobs.orders import find_dataset
from cier.report.build import Report
from cier.report.outside import adopt, named_files, protocol_of
from cier.report.results import Result
from cier_flows.home import home
from cier_flows.labelling import ask_llm
from cier_flows.messages import announce, for_the_form
from cier_flows.reporting import publish
from cier_flows.tracking.finished import jobs_of
from cier_flows.tracking.flow_runs import parent_run
from cier_flows.tracking.store import Tracker


@flow(name="cier-report", persist_result=False)
@for_the_form
def report(
    runs: list[str] = [], add: list[str] = [], llm_judge: LlmSettings = LlmSettings()
) -> Report:
    """Rebuild the tables, tests and plots from finished runs.

    Args:
        runs: MLflow ids of benchmarks or of single jobs. Empty: the latest benchmark.
        add: NAME=FILE, for a row from anyone's predictions. Repeat a name, or have a split column.
        llm_judge: Off unless enabled.
    """
    files, jobs = named_files(add), jobs_of(Tracker(), runs)
    tested = [result for result in jobs.results if result.is_tested]
    if not tested and not any(result.is_of_study for result in jobs.results):
        raise UserError("These runs have no job that finished on test rows. Choose others.")
    datasets = dict.fromkeys(result.dataset for result in jobs.results)
    with parent_run("report", ", ".join(datasets)) as parent:
        parent.run.log_parameters({"runs": runs or "latest", "add": add})
        for number, (name, path) in enumerate(files):
            folder = parent.run.folder / "added" / str(number)
            for new, cut_rows in adopt(name, path, tested, folder, jobs.results, home("datasets")):
                cut = f" {cut_rows:,} explanations were cut to max_tokens." if cut_rows else ""
                announce(f"{path} holds split {new.split} of {new.dataset}.{cut}")
                jobs.results.append(_score(new))
        if llm_judge.enabled:
            ask_llm(jobs.results, llm_judge, parent)
        return publish(*jobs, parent)


@task(name="score", task_run_name="score {result.model}", cache_policy=NO_CACHE)
def _score(result: Result) -> Result:
    if not (dataset := find_dataset(result.parameters, home("datasets"))):
        announce(f"{home()} has no copy of {result.dataset}, so invented features are not counted.")
    folder, protocol = result.folder, protocol_of(result)
    with showing_progress(result.model, get_run_logger().info) as show:
        metrics = judge_and_score(
            folder / PREDICTIONS, folder, protocol, dataset, result.split, show
        )
    return replace(result, figures={**result.figures, **metrics})
