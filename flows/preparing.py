"""The `cier-prepare` flow."""

from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from cier.data.fetch import public_name
from cier.data.reviews import as_scale
from cier.preparing import prepare as library
from cier.preparing.summary import Prepared
from cier.report.render import markdown
from flows.display import showing_progress
from flows.plan import Preset
from flows.reporting import parent_run
from flows.study_plan import make_filler
from flows.tasks import gate
from flows.tracking import Run, Tracker


@flow(name="cier-prepare", persist_result=False)
def prepare(
    source: str,
    out: str,
    columns: dict[str, str] = {},  # noqa: B006
    scale: list[float] = [],  # noqa: B006
    encoding: str = "",
    min_core: int = 1,
    split: library.Split = "random",
    seed: int = 0,
    overwrite: bool = False,
    fill_ratings: str = "",
    preset: Preset = "auto",
    overrides: dict[str, Any] = {},  # noqa: B006
) -> str:
    """Make a dataset from a file of reviews, and check it.

    Args:
        source: A file or URL, compressed or not.
        out: The dataset's folder. One in ./data joins cier/full-benchmark.
        columns: The file's names for columns that are not recognised, such as {"user": "Guest"}.
        scale: The worst and the best rating, if not 1 and 5.
        encoding: Of a text file that is not UTF-8 or UTF-16, such as cp1252.
        min_core: Keep only users and items that have this many records.
        split: Five random splits, or one by time.
        seed: Of the random splits.
        overwrite: Replace a dataset that is already there.
        fill_ratings: A classifier to rate unrated reviews with, such as sent-roberta.
        preset: Of that classifier.
        overrides: Its settings, such as {"epochs": 3}.
    """
    filler = make_filler(fill_ratings, preset, overrides)
    options = {
        "columns": columns,
        "scale": as_scale(scale),
        "encoding": encoding or None,
        "min_core": min_core,
        "split": split,
        "seed": seed,
    }
    with parent_run(Tracker(), f"prepare {Path(out).name}") as run:
        run.log_parameters({"source": public_name(source), "out": out, **options})
        prepared = _prepare(
            source, out, options | {"overwrite": overwrite, "fill_ratings": filler}, run
        )
        _validate(prepared, run)
    return str(prepared.folder)


@task(task_run_name="prepare {out}", cache_policy=NO_CACHE)
def _prepare(source: str, out: str, options: dict[str, Any], run: Run) -> Prepared:
    with showing_progress(Path(out).name, get_run_logger().info) as show:
        prepared = library.prepare(source, out, listener=show, **options)
    run.log_parameters({"data_fingerprint": prepared.dataset.fingerprint})
    run.log_metrics(prepared.summary.sizes | {"dropped": sum(prepared.summary.dropped.values())})
    run.log_json("preparation.json", prepared.summary.as_json())
    create_markdown_artifact(markdown(prepared.tables()), "dataset", "The prepared dataset")
    return prepared


@task(task_run_name="validate {prepared.dataset.name}", cache_policy=NO_CACHE)
def _validate(prepared: Prepared, run: Run) -> None:
    from data_checks.validate import validate

    gate(validate(prepared.dataset), run, "validation.json")
