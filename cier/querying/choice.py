"""Which of a run's models a question goes to."""

from collections.abc import Sequence

from cier.errors import UserError
from cier.models import FLOORS
from cier.report.results import Result


def chosen_job(results: Sequence[Result], model: str | None) -> Result:
    """At the first split and seed: that of `model`; by default CIER's, or else the only one's."""
    names = list(dict.fromkeys(result.model for result in results))
    usual = ["cier"] if "cier" in names else [each for each in names if each not in FLOORS] or names
    if model not in names and (model or len(usual) > 1):
        raise UserError(f"Choose one of this run's models with --model: {', '.join(names)}.")
    by_split = sorted(results, key=lambda result: (result.split, result.seed or 0), reverse=True)
    first = {each.dataset: each for each in by_split if each.model == (model or usual[0])}
    if len(first) > 1:
        listed = ", ".join(f"{each.run_id} for {dataset}" for dataset, each in first.items())
        raise UserError(f"This run has several datasets. Give one job's id: {listed}.")
    return next(iter(first.values()))


def suggested_job(results: Sequence[Result]) -> Result:
    """For a hint: the first job of cier-plus or CIER, or else of any model that is no floor."""
    order = {"cier-plus": 2, "cier": 1} | dict.fromkeys(FLOORS, -1)
    return max(results, key=lambda result: order.get(result.model, 0))
