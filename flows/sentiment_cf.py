"""The `cier-sentiment-cf` flow: read, validate, then fill in, fit and rank for each seed."""

import shutil
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl
from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE

from cier.data.fetch import public_name
from cier.data.reviews import as_scale, read_reviews
from cier.errors import RunStopped, UserError
from cier.files import explaining_full_disk, staged
from cier.report.build import Report
from cier.sentiment.als import Solver
from cier.sentiment.interactions import Interactions, interactions_of
from cier.sentiment.job import ClassifierJob, dealt
from cier.sentiment.recommenders import Trial, open_solver, recommend
from deployments.home import home
from deployments.presets import deepspeed_settings
from flows import tasks
from flows.display import announce, showing_progress
from flows.errors import JobsFailed
from flows.finished import REUSED, jobs_of
from flows.job_keys import study_files, study_key
from flows.jobs import sole_training
from flows.plan import Preset
from flows.preflight import check_disk, refusals
from flows.reporting import parent_run, publish
from flows.reuse import finished_job
from flows.study_plan import StudyPlan, make_study_plan
from flows.tracking import Run, Tracker, versions
from flows.worker import Worker, Workers, training_log


@flow(name="cier-sentiment-cf", persist_result=False)
def sentiment_cf(
    source: str,
    models: list[str] = [],  # noqa: B006
    preset: Preset = "auto",
    seed: int = 0,
    overrides: dict[str, Any] = {},  # noqa: B006
    published: bool = False,
    columns: dict[str, str] = {},  # noqa: B006
    scale: list[float] = [],  # noqa: B006
    encoding: str = "",
    min_core: int = 1,
    fresh: bool = False,
) -> Report:
    """Fill hidden ratings in from review text, train ALS, and see whether it helped.

    Args:
        source: A file or URL of reviews, or a dataset's folder.
        models: Rows of the tables. Empty: all. The baseline and the controls always run.
        preset: auto is paper on a GPU, and small otherwise.
        seed: The first of the seeds, each of which holds out and hides other rows.
        overrides: Settings that replace the preset's, such as {"als.rank": 50}.
        published: Also score on training rows, as the paper did, in tables of their own.
        columns: The file's names for columns that are not recognised, such as {"user": "Guest"}.
        scale: The worst and the best rating, if not 1 and 5.
        encoding: Of a text file that is not UTF-8 or UTF-16, such as cp1252.
        min_core: Keep only users and items that have this many reviews.
        fresh: Run every job, also those that an earlier run finished with the same data and code.
    """
    plan = make_study_plan(models, preset, seed, overrides)
    name = PurePosixPath(public_name(source)).name.partition(".")[0] or "reviews"
    announce(f"Running {', '.join(plan.rows)} on {name}. Preset: {plan.preset}.")
    with ExitStack() as stack:
        check_disk()
        files = {row: study_files(plan, row) for row in plan.rows}
        workers = stack.enter_context(closing(Workers(training_log(), plan.runtime)))
        worker = stack.enter_context(workers.borrow())
        tracker = Tracker()
        parent = stack.enter_context(parent_run(tracker, f"{name} · sentiment-cf · {plan.preset}"))
        reading = {"columns": columns, "scale": as_scale(scale), "encoding": encoding or None}
        shared = _parameters(plan, overrides) | reading | {"dataset": name, "min_core": min_core}
        parent.log_parameters(
            shared | {"source": public_name(source), "models": plan.asked, "seed": seed}
        )

        data = _load(name, source, reading, min_core, plan)
        _validate(name, data, parent)
        if plan.classifiers and not data.table["reading"].count():
            if models:
                raise UserError(
                    f"{name} has no review text. Name its column with --columns text=NAME."
                )
            announce(f"{name} has no review text, so only the baseline and the controls run.")
            plan = replace(plan, classifiers={})
        refused = refusals(plan.classifiers, None)
        for row, reason in refused.items():
            announce(f"{row} cannot run; the other rows will. {reason}", is_error=True)
        path = home("runs") / parent.id / "interactions.parquet"
        with staged(path) as temporary:
            data.table.write_parquet(temporary)
        shared |= {
            "study": parent.id,
            "data_fingerprint": data.fingerprint,
            "data.records": len(data.table),
        }

        seeds = range(seed, seed + plan.protocol.seeds)
        trials = [Trial.of(dealt(path, plan.protocol, each), each) for each in seeds]
        solver = stack.enter_context(open_solver(plan.als))

        def run_job(label: str, row: str, split: int, trial: Trial) -> None:
            key = study_key(
                plan, row, [name, data.fingerprint, split, trial.seed, published], files[row]
            )
            with explaining_full_disk(home()), sole_training(key) as checkpoints:
                if not fresh and (earlier := finished_job(tracker, key)):
                    parent.set_tags({REUSED + earlier.run_id: label})
                    announce("An earlier run finished it.")
                    return
                with tracker.run(label, {}, parent.id) as run:
                    run.log_parameters(shared | {"model": row, "split": split, "seed": trial.seed})
                    if row in refused:
                        raise UserError(refused[row])
                    filled = None
                    if config := plan.classifiers.get(row):
                        settings = config, plan.protocol, plan.runtime, trial.seed
                        job = ClassifierJob(
                            path,
                            *settings,
                            home("runs") / run.id,
                            deepspeed_settings(),
                            published,
                            checkpoints if study_files(plan, row) == files[row] else None,
                        )
                        filled = _fill(label, job, worker, run)
                    _recommend(label, row, trial, filled, plan, solver, published, run)
                    if study_files(plan, row) == files[row]:
                        run.log_parameters({"job_key": key})
                shutil.rmtree(checkpoints, ignore_errors=True)

        # A classifier's seeds run together, since they share what its frozen layers computed.
        jobs = [(row, split, trial) for row in plan.rows for split, trial in enumerate(trials, 1)]
        failures = []
        for done, (row, split, trial) in enumerate(jobs, start=1):
            label = f"{name} · {row} · seed {trial.seed}"
            announce(f"Job {done} of {len(jobs)}: {label}.")
            try:
                run_job(label, row, split, trial)
            except RunStopped:
                raise
            except Exception as error:
                failures.append(f"{label}: {error}")
                announce(f"FAILED {failures[-1]}", is_error=True)
        report = publish(jobs_of(tracker, [parent.id]), parent)
        if failures:
            raise JobsFailed.of(failures, report)
        return report


def _parameters(plan: StudyPlan, overrides: dict[str, Any]) -> dict[str, Any]:
    als = {f"als.{key}": value for key, value in plan.als} | {"als.published": plan.als.published}
    als["als.engine"] = "spark" if plan.als.master else "in process"
    changed = ", ".join(f"{key}={value}" for key, value in overrides.items())
    return {"preset": plan.preset, "overrides": changed} | dict(plan.protocol) | als | versions()


@task(task_run_name="load {name}", cache_policy=NO_CACHE)
def _load(
    name: str, source: str, reading: dict[str, Any], min_core: int, plan: StudyPlan
) -> Interactions:
    with showing_progress(name, get_run_logger().info) as show:
        reviews = read_reviews(source, needs_words=False, listener=show, **reading)
    data = interactions_of(reviews, plan.protocol, min_core)
    dropped = "; ".join(f"{reason}: {count:,}" for reason, count in data.dropped.items())
    announce(f"{name} has {len(data.table):,} ratings. Dropped: {dropped or 'none'}.")
    return data


@task(task_run_name="validate {name}", cache_policy=NO_CACHE)
def _validate(name: str, data: Interactions, parent: Run) -> None:
    from data_checks.validate import validate_interactions

    parent.log_json("dropped.json", dict(data.dropped))
    tasks.gate(validate_interactions(name, data.table), parent, "validation.json")


@task(task_run_name="fill {label}", cache_policy=NO_CACHE)
def _fill(label: str, job: ClassifierJob, worker: Worker, run: Run) -> Path:
    settings = {key: value for key, value in job.config if key != "backbone_revision"}
    run.log_parameters(settings | job.runtime.as_parameters())
    outcome = tasks.run_stage("train", label, job, worker, run)
    run.log_metrics(outcome.measures)
    run.log_path(outcome.path)
    return outcome.path


@task(task_run_name="recommend {label}", cache_policy=NO_CACHE)
def _recommend(
    label: str,
    row: str,
    trial: Trial,
    filled: Path | None,
    plan: StudyPlan,
    solver: Solver,
    published: bool,
    run: Run,
) -> None:
    predictions = pl.read_parquet(filled, glob=False) if filled else None
    with showing_progress(label, get_run_logger().info) as show:
        run.log_metrics(recommend(row, trial, predictions, plan.als, solver, published, show))
