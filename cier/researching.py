"""Loading a split and scoring a table, in a line each."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import polars as pl

from cier.chat.settings import LlmSettings
from cier.data.dataset import PARTS
from cier.data.frames import as_polars
from cier.data.sample import SAMPLE_NAME
from cier.data.sources import load_dataset
from cier.display import say
from cier.errors import UserError
from cier.progress import ignore
from cier.report.file_score import score_file


class Split(NamedTuple):
    train: pl.DataFrame
    validation: pl.DataFrame
    test: pl.DataFrame


def load_split(dataset: str | Path = SAMPLE_NAME, split: int = 1) -> Split:
    """Its three parts in a benchmark's order, with `text`, `time` and `title` if it has them."""
    loaded = load_dataset(str(dataset), with_reviews=True)
    if split not in loaded.split_numbers:
        choices = ", ".join(map(str, loaded.split_numbers))
        raise UserError(f"{dataset} has no split {split}. Choose from: {choices}.")
    titles = (
        [pl.col("item").replace_strict(loaded.titles, default=None).alias("title")]
        if loaded.titles
        else []
    )
    return Split(*(loaded.part(split, part).with_columns(titles) for part in PARTS))


def score(
    predictions: Any, metrics: str | Sequence[str] = (), coherence: bool = False
) -> dict[str, float]:
    """What `cier score` gives for a file, or for a polars or pandas table with its columns."""
    with TemporaryDirectory() as scratch:
        if not isinstance(file := predictions, str | Path):
            as_polars(predictions).write_parquet(file := Path(scratch, "table.parquet"))
        return score_file(
            Path(file).expanduser(),
            coherence=coherence,
            calibrated=True,
            metrics=[metrics] if isinstance(metrics, str) else metrics,
            llm=LlmSettings(),
            llm_replies=Path(scratch),
            html=None,
            say=say,
            listener=ignore,
        )[0]
