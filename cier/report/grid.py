"""A grid's combinations, as they did on the validation rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from cier.errors import UserError
from cier.metrics.catalogue import METRICS
from cier.report.notes import SMOKE_NOTE
from cier.report.results import Result
from cier.report.table import Cell, Table, number

# Not the validation loss: it is weighted by lambda, so the smallest lambda would always win.
_USUAL_METRICS = ("rougeL", "rmse")


def choosing_metric(asked: str, metrics: Mapping[str, float]) -> str:
    for key in [asked] if asked else _USUAL_METRICS:
        if key in metrics:
            return key
    raise UserError(f"This model has no {asked}. Choose from: {', '.join(metrics)}.")


def shortfall(asked: str, metrics: Mapping[str, float]) -> float:
    """Lowest for the best combination."""
    key = choosing_metric(asked, metrics)
    return -METRICS[key].better * metrics[key]


def best_combination(asked: str, results: Sequence[Result | None]) -> int | None:
    """Its number among the `results`, in which a failed one is None."""
    shortfalls = {n: shortfall(asked, each.metrics) for n, each in enumerate(results) if each}
    return min(shortfalls, key=shortfalls.__getitem__, default=None)


def grid_tables(candidates: Sequence[Result]) -> Iterator[Table]:
    grids: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for each in candidates:
        settings = each.parameters
        data = f"{each.dataset} (synthetic data)" if settings["synthetic_data"] else each.dataset
        title = f"Grid of {each.model}: {data}, preset {settings['preset']}, split {each.split}"
        grids[title, settings["tuned"], settings["tuned.by"]].append(each)
    for (title, keys, asked), own in grids.items():
        if asked and any(asked not in each.metrics for each in own):
            continue  # the grid stopped there, and said why
        metric = choosing_metric(asked, own[0].metrics)
        shown = [
            k
            for k in dict.fromkeys((metric, "rmse", "fmr", "bleu1", "rougeL"))
            if all(k in each.metrics for each in own)
        ]
        rows: list[list[str | Cell]] = [
            [
                *(str(each.parameters[key]) for key in keys.split()),
                *(number(each.metrics[key], METRICS[key].decimals) for key in shown),
            ]
            for each in sorted(own, key=lambda each: shortfall(metric, each.metrics))
        ]
        header = [*keys.split(), *(METRICS[key].label for key in shown)]
        note = f"Validation rows, best {metric} first. Only the first was run on the test rows."
        notes = [note, SMOKE_NOTE] if own[0].parameters["preset"] == "smoke" else [note]
        yield Table(title, header, rows, notes, "grid")
