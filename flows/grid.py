"""The `cier-grid` flow: choose a model's settings on validation rows, then test only the choice."""

from typing import Any

from prefect import flow

from cier.errors import UserError
from cier.models import FLOORS
from cier.models.base import ModelConfig
from cier.report.build import Report
from cier.report.styles import METRIC_STYLES
from cier.report.table import Cell, Table
from flows.display import announce
from flows.plan import Preset
from flows.runner import Runner, open_runner
from flows.search import PAPER_GRID, Search, make_search
from flows.tasks import StoredDataset

# Not the validation loss: it is weighted by lambda, so the smallest lambda would always win.
_USUAL_METRICS = ("rougeL", "rmse")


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
    """  # noqa: RUF002
    search = make_search(model, values, metric, preset, seed, overrides)
    with open_runner(search.plan, datasets, splits, {"grid": values or PAPER_GRID}) as runner:
        tables = [_search(runner, search, dataset, split) for dataset, split in runner.splits]
        return runner.report([table for table in tables if table.rows])


def _search(runner: Runner, search: Search, dataset: StoredDataset, split: int) -> Table:
    plan, model, keys, candidates, metric = search
    scored: list[tuple[ModelConfig, dict[str, float]]] = []
    for number, config in enumerate(candidates, start=1):
        announce(f"Combination {number} of {len(candidates)} on {dataset.label}, split {split}.")
        if metrics := runner.run(dataset, split, model, config, "validation", keys):
            metric = metric or next(key for key in _USUAL_METRICS if key in metrics)
            if metric not in metrics:
                raise UserError(f"{model} has no {metric}. Choose from: {', '.join(metrics)}.")
            scored.append((config, metrics))
    scored.sort(key=lambda each: -METRIC_STYLES[metric].better * each[1][metric])
    if scored:
        runner.run(dataset, split, model, scored[0][0], tuned=keys)
    for floor in FLOORS:
        if floor != model:
            runner.run(dataset, split, floor, plan.configs[floor])

    wanted = dict.fromkeys((metric, "rmse", "fmr", "bleu1", "rougeL"))
    shown = (
        [key for key in wanted if all(key in metrics for _, metrics in scored)] if scored else []
    )
    rows: list[list[str | Cell]] = [
        [
            *(str(getattr(config, key)) for key in keys),
            *(Cell(METRIC_STYLES[key].show(metrics[key]), {"": metrics[key]}) for key in shown),
        ]
        for config, metrics in scored
    ]
    return Table(
        f"Grid of {model}: {dataset.label}, preset {plan.preset}, split {split}",
        [*keys, *(METRIC_STYLES[key].label for key in shown)],
        rows,
        [f"Validation rows, best {metric} first. Only the first was run on the test rows."],
        "grid",
    )
