"""The `cier` flow: load, validate, then for each split train, infer and score; then report."""

from functools import partial
from typing import Annotated

from prefect import flow
from pydantic import Field

from cier.chat.settings import LlmSettings
from cier.errors import UserError
from cier.jobs.orders import benchmark_orders
from cier.models import ablations
from cier.report.build import Report
from cier.settings.plan import make_plan
from cier_flows.cluster import on_machine
from cier_flows.commands import command_line
from cier_flows.labelling import ask_llm
from cier_flows.messages import announce, for_the_form
from cier_flows.pipelines import parameters as form
from cier_flows.pipelines.preamble import open_benchmark
from cier_flows.repeats import remember

_MODELS = f"Any of {form.MODEL_NAMES}; or ablations, or all. Empty: every model, and cier-m."


@flow(name="cier", persist_result=False)
@for_the_form
def benchmark(
    datasets: form.Datasets = [],
    models: Annotated[list[str], Field(description=_MODELS)] = [],
    splits: list[int] = [],
    preset: form.Preset = "auto",
    seed: form.Seeds = 0,
    overrides: form.Overrides = {},
    llm_judge: LlmSettings = LlmSettings(),
    fresh: form.Fresh = False,
    dask: form.Dask = "",
    metrics: form.Metrics = [],
) -> Report:
    """Train, run and score recommenders that predict a rating and explain it.

    Args:
        splits: Split numbers. Empty: every split, or the first with the smoke preset.
        llm_judge: Off unless enabled.
    """
    plan = make_plan(models, preset, seed, overrides, on_machine(dask), metrics)
    if llm_judge.enabled:
        llm_judge.key()  # fails now rather than after training
        announce(
            f"After training, {llm_judge.model} at {llm_judge.server} gets at most "
            f"{llm_judge.rows:,} requests for each model and dataset."
        )
    kind = "ablations" if plan.asked == ablations() else "benchmark"
    command = partial(
        command_line, "benchmark", models=plan.asked, metrics=metrics, **llm_judge.as_options()
    )
    opened = open_benchmark(kind, plan, datasets, splits, fresh=fresh, dask=dask, command=command)
    with opened as (runner, loaded):
        orders, run = benchmark_orders(plan, loaded), runner.parent.run
        runner.run(orders)
        try:
            if llm_judge.enabled:
                ask_llm(runner.results, llm_judge, runner.parent)
        except UserError as error:  # the jobs still get their report
            again = command_line("report", [run.id], **llm_judge.as_options())
            runner.fail("LLM judge", f"{error} `{again}` does so without training.")
        report = runner.report()
        remember(run, plan, [data.name for data in loaded], orders)
        return report
