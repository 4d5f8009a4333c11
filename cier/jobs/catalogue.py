"""What a saved model's answers take from its dataset. The model itself reads none of it."""

from functools import lru_cache
from io import BytesIO
from pathlib import Path

import polars as pl

from cier.data.dataset import TITLES, Dataset
from cier.files import staged
from cier.jobs.ranking import choice_model
from cier.protocol import Protocol
from cier.ranking import CHOICES
from cier.training.saved import SEEN


def write_catalogue(model: Path, dataset: Path, split: int, protocol: Protocol) -> None:
    for name, content in _catalogue(dataset, split, protocol).items():
        if content is None:
            (model / name).unlink(missing_ok=True)
        elif not (model / name).exists() or (model / name).read_bytes() != content:
            with staged(model / name) as temporary:
                temporary.write_bytes(content)


@lru_cache(maxsize=1)  # a stored dataset never changes
def _catalogue(dataset: Path, split: int, protocol: Protocol) -> dict[str, bytes | None]:
    opened = Dataset.open(dataset)
    opened.reviewed.write_parquet(seen := BytesIO())
    pl.DataFrame(list(opened.titles.items()), ["item", "title"], orient="row").write_parquet(
        titles := BytesIO()
    )
    return {
        SEEN: seen.getvalue(),
        TITLES: titles.getvalue() if opened.titles else None,
        CHOICES: choice_model(dataset, split, protocol).to_bytes(),
    }
