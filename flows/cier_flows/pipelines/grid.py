"""The `cier-grid` flow: choose a model's settings on validation rows, then test only the choice."""

from functools import partial
from typing import Annotated, Any

from prefect import flow
from pydantic import Field

from cier.jobs.orders import job_order
from cier.models import FLOORS
from cier.report.build import Report
from cier.report.grid import best_combination
from cier.settings.grid import PAPER_GRID, make_search
from cier_flows.cluster import on_machine
from cier_flows.commands import command_line
from cier_flows.messages import announce, for_the_form
from cier_flows.pipelines import parameters as form
from cier_flows.pipelines.preamble import open_benchmark


@flow(name="cier-grid", persist_result=False)
@for_the_form
def grid(
    datasets: form.Datasets = [],
    model: Annotated[str, Field(description=f"One of {form.MODEL_NAMES}.")] = "cier",
    values: dict[str, list[Any]] = {},
    metric: str = "",
    splits: list[int] = [1],
    preset: form.Preset = "auto",
    seed: form.Seed = 0,
    overrides: form.Overrides = {},
    fresh: form.Fresh = False,
    dask: form.Dask = "",
) -> Report:
    """Try every combination of settings on the validation rows, and test the best.

    Args:
        values: What to try, such as {"lora_rank": [4, 8]}. Empty: the paper's lambda and gamma.
        metric: What chooses. Empty: rougeL, or rmse for a model that only rates.
        splits: Each makes its own choice, since its validation rows may be another's test rows.
    """
    search = make_search(model, values, metric, preset, seed, overrides, on_machine(dask))
    plan, model, keys, candidates, metric = search
    kind = f"grid of {model}"
    command = partial(command_line, "grid", model=model, metric=metric, **{"try": values})
    opened = open_benchmark(kind, plan, datasets, splits, fresh=fresh, dask=dask, command=command)
    with opened as (runner, loaded):
        runner.parent.run.log_parameters({"grid": values or PAPER_GRID})
        # Every order is written now, so that its keys are those of the code that will run.
        rounds = []
        for data in loaded:
            for split in data.splits:
                order = partial(job_order, plan, data, split)
                tried = [order(model, each, "validation", keys, metric) for each in candidates]
                tested = [order(model, each, "test", keys, metric) for each in candidates]
                rounds.append((tried, tested, [order(name) for name in FLOORS if name != model]))
        for tried, tested, floors in rounds:
            announce(f"Trying {len(candidates)} combinations on the validation rows.")
            best = best_combination(metric, runner.run(tried))
            runner.run(floors if best is None else [tested[best], *floors])
        return runner.report()
