"""Publishing a report, and the `cier-report` flow, which rebuilds one from finished runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from prefect import flow, task
from prefect.artifacts import create_link_artifact, create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from cier.coherence.llm_settings import LlmSettings
from cier.errors import UserError
from cier.report.build import PAGE, Report, build_report
from cier.report.outside import adopt, protocol_of
from cier.report.render import markdown
from cier.report.results import YARDSTICK, Result
from deployments.home import home
from flows import tasks
from flows.display import announce
from flows.finished import Jobs, jobs_of, stored_dataset
from flows.labelling import ask_llm
from flows.tracking import Run, Tracker


@contextmanager
def parent_run(tracker: Tracker, name: str) -> Iterator[Run]:
    """The MLflow run of this flow run. Each links to the other."""
    tags = {"prefect_flow_run_id": str(flow_run.id), "prefect_flow_run": str(flow_run.name)}
    with tracker.run(name, tags) as parent:
        create_link_artifact(parent.url, "Open in MLflow", "mlflow-run", "The MLflow run")
        announce(f"MLflow run {parent.id}: {parent.url}")
        yield parent


@task(task_run_name="report", cache_policy=NO_CACHE)
def publish(jobs: Jobs, parent: Run) -> Report:
    built = build_report(
        [result.with_labels() for result in jobs.results], jobs.tables, jobs.sentiment
    )
    folder = home("reports") / parent.id
    built.save(folder)
    parent.log_contents(folder)
    for name, frame in built.frames():
        parent.log_table(f"{name}.json", frame)
    page = f"{markdown(built.brief_tables)}\n[Open in MLflow]({parent.url})"
    create_markdown_artifact(page, "results", "Results")
    announce(f"The report, with plots: {folder / PAGE}")
    return built


@flow(name="cier-report", persist_result=False)
def report(
    runs: list[str] = [],  # noqa: B006
    add: list[str] = [],  # noqa: B006
    llm_judge: LlmSettings = LlmSettings(),  # noqa: B008
) -> Report:
    """Rebuild the tables, tests and plots from finished runs.

    Args:
        runs: MLflow ids of benchmarks or of single jobs. Empty: the latest benchmark.
        add: NAME=FILE, for a row from anyone's predictions. Repeat a name for each split.
        llm_judge: Off unless enabled.
    """
    files, tracker = named_files(add), Tracker()
    jobs = jobs_of(tracker, runs)
    if not jobs.results and not jobs.sentiment:
        raise UserError("These runs have no job that finished on test rows. Choose others.")
    with parent_run(tracker, "report") as parent:
        parent.log_parameters({"runs": runs or "latest", "add": add})
        added: list[Result] = []
        for number, (name, path) in enumerate(files):
            folder = home("runs") / parent.id / str(number)
            for new, cut_rows in adopt(name, path, jobs.results, folder):
                if any(_place(new) == _place(other) for other in [*jobs.results, *added]):
                    raise UserError(
                        f"There is already a row named {name} on {new.dataset}, split {new.split}. "
                        f"Give {path} another name."
                    )
                cut = f" {cut_rows:,} explanations were cut to max_tokens." * bool(cut_rows)
                announce(f"{path} holds split {new.split} of {new.dataset}.{cut}")
                added.append(_scored(new))
        if llm_judge.enabled:
            ask_llm(jobs.results + added, llm_judge, tracker, parent)
        if added:
            parent.log_path(home("runs") / parent.id, "added")
        return publish(replace(jobs, results=jobs.results + added), parent)


def named_files(add: Sequence[str]) -> list[tuple[str, Path]]:
    files = []
    for text in add:
        name, _, file = (part.strip() for part in text.partition("="))
        if not name or not file:
            raise UserError(f"'{text}' is not NAME=FILE, such as mine=predictions.csv.")
        files.append((name, Path(file).expanduser()))
    return files


@task(task_run_name="score {result.model}", cache_policy=NO_CACHE)
def _scored(result: Result) -> Result:
    path = result.folder / "predictions.parquet"
    if not (dataset := stored_dataset(result.parameters)):
        announce(f"{home()} has no copy of {result.dataset}, so invented features are not counted.")
    metrics = tasks.judge_and_score(
        result.model, path, protocol_of(result), None, dataset, result.split
    )
    return replace(result, figures={**result.figures, **metrics})


def _place(result: Result) -> tuple[object, ...]:
    return result.model, result.split, *map(result.parameters.get, YARDSTICK)
