"""The parameters that flows share, with what Prefect's form says of them.

Each is a plain list or dictionary, since an optional one makes a clumsier form.
"""

from typing import Annotated, Any

from pydantic import Field

from cier import settings
from cier.models import model_names

MODEL_NAMES = ", ".join(model_names())


def _described(text: str) -> Any:
    return Field(description=text)


Datasets = Annotated[
    list[str],
    _described("Dataset folders. Empty: every dataset in ./data, or else the synthetic sample."),
]
Preset = Annotated[
    settings.Preset,
    _described(
        "smoke tries every stage in a minute, with tiny models on a few rows: its figures mean "
        "nothing. small suits a CPU, and medium a small GPU. paper is as published. auto is the "
        "largest that a GPU holds, or else small."
    ),
]
Seed = Annotated[int, _described("Seeds the weights and everything random in training.")]
Seeds = Annotated[int | list[int], _described("One seed, or several to run and average.")]
Metrics = Annotated[
    list[str],
    _described("Besides the usual ones: bertscore, or your own as FILE.py:NAME or MODULE:NAME."),
]
Overrides = Annotated[
    dict[str, Any], _described('Settings that replace the preset\'s, such as {"epochs": 2}.')
]
Fresh = Annotated[bool, _described("Reuse no earlier result or checkpoint.")]
Dask = Annotated[
    str, _described("A Dask scheduler's address, whose workers run the jobs. Empty: this machine.")
]
Columns = Annotated[
    dict[str, str],
    _described('The file\'s names for columns that are not recognised, such as {"user": "Guest"}.'),
]
Scale = Annotated[list[float], _described("The worst and the best rating, if not 1 and 5.")]
Encoding = Annotated[str, _described("Of a text file that is not UTF-8 or UTF-16, such as cp1252.")]
MinCore = Annotated[int, _described("Keep only users and items that have this many reviews.")]
