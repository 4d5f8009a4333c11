"""The `cier-prepare` flow."""

from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from cier.data.fetch import public_name
from cier.errors import UserError
from cier.preparing import prepare as library
from cier.preparing.summary import Prepared
from cier.report.render import markdown
from flows.display import announce, showing_progress
from flows.reporting import parent_run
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
    """
    if len(scale) not in (0, 2):
        raise UserError("scale needs two numbers: the worst rating, then the best.")
    options = {
        "columns": columns,
        "scale": tuple(scale) or None,
        "encoding": encoding or None,
        "min_core": min_core,
        "split": split,
        "seed": seed,
    }
    with parent_run(Tracker(), f"prepare {Path(out).name}") as run:
        run.log_parameters({"source": public_name(source), "out": out, **options})
        prepared = _prepare(source, out, options | {"overwrite": overwrite}, run)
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

    validation = validate(prepared.dataset)
    run.log_json("validation.json", validation.as_json())
    if validation.failures:
        raise UserError(validation.describe())
    announce(validation.describe())
