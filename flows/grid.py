"""The `cier-grid` flow: choose a model's settings on validation rows, then test only the choice."""

from typing import Any

from prefect import flow

from cier.models import FLOORS
from cier.report.build import Report
from cier.report.grid import shortfall
from flows.display import announce
from flows.plan import Preset
from flows.runner import Runner, open_runner
from flows.search import PAPER_GRID, Search, make_search
from flows.tasks import StoredDataset


@flow(name="cier-grid", persist_result=False)
def grid(
    datasets: list[str] = [],  # noqa: B006
    model: str = "cier",
    values: dict[str, list[Any]] = {},  # noqa: B006
    metric: str = "",
    splits: list[int] = [1],  # noqa: B006
    preset: Preset = "auto",
    seed: int = 0,
    overrides: dict[str, Any] = {},  # noqa: B006
    fresh: bool = False,
    dask: str = "",
) -> Report:
    """Try every combination of settings on the validation rows, and test the best.

    Args:
        datasets: Dataset folders. Empty: every dataset in ./data, or else the synthetic sample.
        model: The model to tune.
        values: What to try, such as {"lora_rank": [4, 8]}. Empty: the paper's λ and γ.
        metric: What chooses. Empty: rougeL, or rmse for a model that only rates.
        splits: Each makes its own choice, since its validation rows may be another's test rows.
        preset: auto is paper where a GPU can hold it, and small otherwise.
        seed: The same for every combination.
        overrides: Settings that replace the preset's in every combination.
        fresh: Run every job, also those that an earlier run finished with the same data and code.
        dask: A Dask scheduler's address, whose workers run the jobs. Empty: this machine does.
    """  # noqa: RUF002
    search = make_search(model, values, metric, preset, seed, overrides, dask)
    with open_runner(
        search.plan, datasets, splits, {"grid": values or PAPER_GRID}, fresh
    ) as runner:
        for dataset, split in runner.splits:
            _search(runner, search, dataset, split)
        return runner.report()


def _search(runner: Runner, search: Search, dataset: StoredDataset, split: int) -> None:
    _, model, keys, candidates, metric = search
    announce(f"Trying {len(candidates)} combinations on {dataset.name}, split {split}.")
    tried = runner.run(
        [
            runner.order(dataset, split, model, each, "validation", keys, metric)
            for each in candidates
        ]
    )
    orders = [runner.order(dataset, split, floor) for floor in FLOORS if floor != model]
    if shortfalls := {n: shortfall(metric, metrics) for n, metrics in enumerate(tried) if metrics}:
        best = candidates[min(shortfalls, key=shortfalls.__getitem__)]
        orders.insert(0, runner.order(dataset, split, model, best, "test", keys, metric))
    runner.run(orders)
