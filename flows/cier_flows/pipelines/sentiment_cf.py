"""The `cier-sentiment-cf` flow: read, validate, then fill in, fit and rank for each seed."""

from dataclasses import replace
from pathlib import PurePosixPath
from typing import Annotated, Any

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from pydantic import Field

from cier.data.fetch import public_name
from cier.data.reviews import as_scale, describe_columns, read_reviews
from cier.display import showing_progress
from cier.errors import UserError
from cier.files import write_json
from cier.jobs.orders import store_interactions, study_orders
from cier.report.build import Report
from cier.sentiment import ROWS
from cier.sentiment.interactions import Interactions, StudyProtocol, interactions_of
from cier.settings.preflight import refusals
from cier.settings.study import make_study_plan
from cier_flows.cluster import on_machine
from cier_flows.commands import command_line
from cier_flows.home import home
from cier_flows.messages import announce, for_the_form
from cier_flows.pipelines import parameters as form
from cier_flows.pipelines.preamble import validate
from cier_flows.runner import open_runner
from cier_flows.tracking.flow_runs import parent_run

_MODELS = f"Any of {', '.join(ROWS)}. Empty: all. The baseline and the controls always run."


@flow(name="cier-sentiment-cf", persist_result=False)
@for_the_form
def sentiment_cf(
    source: str,
    models: Annotated[list[str], Field(description=_MODELS)] = [],
    preset: form.Preset = "auto",
    seed: int = 0,
    overrides: form.Overrides = {},
    published: bool = False,
    columns: form.Columns = {},
    scale: form.Scale = [],
    encoding: form.Encoding = "",
    min_core: form.MinCore = 1,
    fresh: form.Fresh = False,
    dask: form.Dask = "",
) -> Report:
    """Fill hidden ratings in from review text, train ALS, and see whether it helped.

    Args:
        source: A file or URL of reviews, or a dataset's folder.
        seed: The first of the seeds, each of which holds out and hides other rows.
        published: Also score on training rows, as the paper did, in tables of their own.
    """
    plan = make_study_plan(models, preset, seed, overrides, on_machine(dask))
    name = PurePosixPath(public_name(source)).name.partition(".")[0] or "reviews"
    announce(f"Running {', '.join(plan.rows)} on {name}. Preset: {plan.preset}.")
    command = command_line(
        "sentiment-cf",
        [public_name(source)],
        models=models,
        published=published,
        preset=plan.preset,
        seed=seed,
        set=overrides,
        columns=columns,
        scale=scale,
        encoding=encoding,
        min_core=min_core,
    )
    with (
        parent_run("sentiment-cf", f"{name} · {plan.preset} · seed {seed}", command) as parent,
        open_runner(parent, plan.runtime, dask, fresh) as runner,
    ):
        reading = {"columns": columns, "scale": as_scale(scale), "encoding": encoding or None}
        asked = {"source": public_name(source), "models": plan.asked, "min_core": min_core}
        parent.run.log_parameters(plan.parameters() | dict(plan.protocol) | reading | asked)
        interactions = _load(name, source, reading, min_core, plan.protocol)
        write_json(parent.run.folder / "dropped.json", dict(interactions.dropped))
        data = store_interactions(interactions, name, plan.protocol, home("datasets"))
        data.validation = validate(name, interactions, [], parent.run)
        if plan.classifiers and not interactions.table["reading"].count():
            if models:
                raise UserError(
                    f"{name} has no review text. Name its column with --columns text=NAME."
                )
            announce(f"{name} has no review text, so only the baseline and the controls run.")
            plan = replace(plan, classifiers={})
        runner.refuse(refusals(plan.classifiers, None))
        runner.run(study_orders(plan, data, published, parent.run.id))
        return runner.report()


@task(name="load", task_run_name="load {name}", cache_policy=NO_CACHE)
@for_the_form
def _load(
    name: str, source: str, reading: dict[str, Any], min_core: int, protocol: StudyProtocol
) -> Interactions:
    with showing_progress(name, get_run_logger().info) as show:
        reviews = read_reviews(
            source, needs_words=False, needs_headline=True, listener=show, **reading
        )
    data = interactions_of(reviews, protocol, min_core)
    announce(f"{name} has {data.describe()} {describe_columns(reviews.columns)}")
    return data
