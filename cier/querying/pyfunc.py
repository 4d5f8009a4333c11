"""What MLflow loads from a saved model's folder. It is named in the folder's MLmodel file."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import pandas as pd

from cier.errors import UserError
from cier.querying.answer import DEFAULT_TOP, Answer
from cier.querying.predictor import load


class _Served:
    def __init__(self, folder: str) -> None:
        self._predictor = load(folder)

    def predict(self, rows: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """An answer for each pair; or, with no `item` or with `given_rating`, recommendations."""
        for name in ("user", "item"):
            if name in rows and rows[name].isna().any():
                raise UserError(f"Some rows have no {name}. Give it in all of them.")
        top = int((params or {}).get("top", DEFAULT_TOP))
        by = (params or {}).get("by", "choice")
        if "given_rating" in rows:
            given = rows.rename(columns={"given_rating": "rating"}).drop(
                columns="at_rating", errors="ignore"
            )
            answers = self._predictor.recommend(top=top, ratings=given, by=by)
        elif "item" in rows:
            asked = rows.get("at_rating", [None] * len(rows))
            ratings = [None if pd.isna(rating) else rating for rating in asked]
            answers = self._predictor.explain_pairs(rows["user"], rows["item"], ratings)
        else:
            answers = self._predictor.recommend_many(rows["user"], top, by=by)
        # As objects, or a gap would become NaN, which is not JSON.
        names = [field.name for field in fields(Answer)]
        return pd.DataFrame(list(map(asdict, answers)), columns=names, dtype=object)


def _load_pyfunc(path: str) -> _Served:
    return _Served(path)
