"""The `cier-prepare` flow."""

from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from cier.data.fetch import public_name
from cier.data.reviews import as_scale
from cier.display import showing_progress
from cier.errors import UserError
from cier.files import write_json
from cier.preparing import prepare as library
from cier.preparing.summary import Prepared
from cier.report.render import markdown
from cier.settings.study import make_filler
from cier_flows.messages import for_the_form
from cier_flows.pipelines import parameters as form
from cier_flows.pipelines.preamble import validate
from cier_flows.tracking.flow_runs import parent_run
from cier_flows.tracking.run import Run


@flow(name="cier-prepare", persist_result=False)
@for_the_form
def prepare(
    source: str,
    out: str,
    items: str = "",
    columns: form.Columns = {},
    scale: form.Scale = [],
    encoding: form.Encoding = "",
    min_core: form.MinCore = 1,
    split: library.Split = "random",
    seed: int = 0,
    overwrite: bool = False,
    fill_ratings: str = "",
    preset: form.Preset = "auto",
    overrides: form.Overrides = {},
) -> str:
    """Make a dataset from a file of reviews, and check it.

    Args:
        source: A file or URL, compressed or not.
        out: The dataset's folder. One in ./data joins cier/full-benchmark.
        items: A file or URL with the items' titles and other facts.
        split: Five random splits, or one by time.
        seed: Of the random splits.
        overwrite: Replace a dataset that is already there.
        fill_ratings: A classifier to rate unrated reviews with, such as sent-roberta. The preset
            and the overrides are its own.
    """
    if not (source and out):
        raise UserError("Give both the source and the folder to write: source and out.")
    filler = make_filler(fill_ratings, preset, overrides)
    options: dict[str, Any] = {"columns": columns, "scale": as_scale(scale), "split": split}
    options |= {"encoding": encoding or None, "min_core": min_core, "seed": seed}
    with parent_run("prepare", Path(out).name) as parent:
        parent.run.log_parameters({"source": public_name(source), "out": out, **options})
        options |= {"items": items or None, "overwrite": overwrite, "fill_ratings": filler}
        prepared = _prepare(source, out, options, parent.run)
        validate(prepared.dataset.name, prepared.dataset, [], parent.run)
    return str(prepared.folder)


@task(name="prepare", task_run_name="prepare {out}", cache_policy=NO_CACHE)
@for_the_form
def _prepare(source: str, out: str, options: dict[str, Any], run: Run) -> Prepared:
    with showing_progress(Path(out).name, get_run_logger().info) as show:
        prepared = library.prepare(source, out, listener=show, **options)
    run.log_parameters({"data_fingerprint": prepared.dataset.fingerprint})
    run.log_metrics(prepared.summary.sizes | {"dropped": sum(prepared.summary.dropped.values())})
    write_json(run.folder / "preparation.json", prepared.summary.as_json())
    create_markdown_artifact(markdown(prepared.tables()), "dataset", "The prepared dataset")
    return prepared
