"""`cier prepare`, `cier export` and `cier validate`."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from cier.display import say, show, showing_progress
from cier.errors import UserError
from cier.sentiment import DEFAULT_FILLER
from cier_flows.cli.options import AnyCase, Datasets, Json, Reading, Settings, Source, option

_FILLING = f"Rate unrated reviews, for training only, with {DEFAULT_FILLER} or the one named."


def prepare(
    source: Source,
    /,
    *,
    out: Annotated[Path, option("The dataset's folder.")],
    items: Annotated[str | None, option("A file or URL of the items' titles and facts.")] = None,
    reading: Reading = Reading(),
    split: Annotated[Literal["random", "time"], AnyCase] = "random",
    overwrite: Annotated[bool, option("Replace a dataset that is already there.")] = False,
    fill_ratings: Annotated[list[str] | None, option(_FILLING, consume_multiple=(0, 1))] = None,
    settings: Settings = Settings(),
    as_json: Json = False,
) -> None:
    """Make a dataset from a file of reviews."""
    from cier.preparing import prepare as library

    options: dict[str, Any] = dict(vars(reading), items=items, split=split, overwrite=overwrite)
    if fill_ratings is not None or settings.overrides or settings.preset != "auto":
        from cier.settings.study import make_filler

        name = None if fill_ratings is None else (fill_ratings or [DEFAULT_FILLER])[0]
        options["fill_ratings"] = make_filler(name, settings.preset, settings.overrides)
    with showing_progress(out.name) as listener:
        prepared = library.prepare(
            source, out, seed=settings.only_seed, listener=listener, **options
        )
    from cier_checks.validate import validate as run_checks

    if (validation := run_checks(prepared.dataset)).failures:
        raise UserError(validation.describe())
    show(prepared.tables(), {"folder": str(prepared.folder), **prepared.summary.as_json()}, as_json)
    if not as_json:
        say(prepared.describe_first())
        say(f"The data checks passed. Dropped rows are in {out / 'dropped.parquet'}.")
        say(f"To train: cier benchmark {shlex.quote(str(out))} --models cier --splits 1")


def export(dataset: str, /, *, out: Annotated[Path, option("A new folder.")]) -> None:
    """Write a dataset in the published layout."""
    from cier.preparing import prepare as library

    library.export(dataset, out)
    say(f"Wrote {out / 'reviews.pickle'} and the split folders beside it.")


def validate(dataset: Datasets = "", /, *, as_json: Json = False) -> None:
    """Run the data checks that gate training."""
    from cier.data.sample import SAMPLE_NAME
    from cier.data.sources import load_dataset

    loaded = load_dataset(dataset or SAMPLE_NAME)
    from cier_checks.validate import validate as run_checks

    validation = run_checks(loaded)
    show([], validation.as_json(), as_json)
    if validation.failures:
        raise UserError(validation.describe())
    if not as_json:
        print(validation.describe())
