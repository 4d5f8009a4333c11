"""The `cier` flow: load, validate, then for each split train, infer and score; then report."""

from typing import Any

from prefect import flow

from cier.coherence.llm_settings import LlmSettings
from cier.report.build import Report
from flows.display import announce
from flows.plan import Preset, make_plan
from flows.repeats import remember
from flows.runner import open_runner


@flow(name="cier", persist_result=False)
def benchmark(
    # Plain lists rather than optional ones make a simpler form in Prefect's UI. None is changed.
    datasets: list[str] = [],  # noqa: B006
    models: list[str] = [],  # noqa: B006
    splits: list[int] = [],  # noqa: B006
    preset: Preset = "auto",
    seed: int = 0,
    overrides: dict[str, Any] = {},  # noqa: B006
    llm_judge: LlmSettings = LlmSettings(),  # noqa: B008
    fresh: bool = False,
    dask: str = "",
) -> Report:
    """Train, run and score recommenders that predict a rating and explain it.

    Args:
        datasets: Dataset folders. Empty: every dataset in ./data, or else the synthetic sample.
        models: Model names, "ablations" or "all". Empty: every model, and cier-m.
        splits: Split numbers. Empty: every split, or the first with the smoke preset.
        preset: auto is paper where a GPU can hold it, and small otherwise.
        seed: Seeds the weights, the order of rows, the curriculum and the smoothing.
        overrides: Settings that replace the preset's, such as {"epochs": 2}.
        llm_judge: Off unless enabled.
        fresh: Run every job, also those that an earlier run finished with the same data and code.
        dask: A Dask scheduler's address, whose workers run the jobs. Empty: this machine does.
    """
    plan = make_plan(models, preset, seed, overrides, dask)
    if llm_judge.enabled:
        llm_judge.key()  # fails now rather than after training
        announce(
            f"After training, {llm_judge.model} at {llm_judge.server} gets at most "
            f"{llm_judge.rows:,} requests for each model and dataset."
        )
    with open_runner(plan, datasets, splits, {}, fresh) as runner:
        # Split by split, so that a run that is cut short still has a whole table.
        runner.run(
            [runner.order(*split, model) for split in runner.splits for model in plan.configs]
        )
        if llm_judge.enabled:
            runner.ask_llm(llm_judge)
        report = runner.report()
        remember(plan, runner.sources, splits, runner.parent.id)
        return report
