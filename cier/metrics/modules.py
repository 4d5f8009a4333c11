"""The metrics as `evaluate` modules. They download no code, so they work offline."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import datasets
import evaluate
import polars as pl

from cier.coherence import DEFAULT_JUDGE
from cier.data.predictions import Predictions
from cier.scoring import score

_TYPES = {"rating": "float64", "predicted_rating": "float64"}


class _Module(evaluate.Metric):  # type: ignore[misc]
    # From each of the module's inputs to its column in a predictions table.
    columns: ClassVar[Mapping[str, str]]

    def _info(self) -> evaluate.MetricInfo:
        features = {
            name: datasets.Value(_TYPES.get(column, "string"))
            for name, column in self.columns.items()
        }
        return evaluate.MetricInfo(
            description=type(self).__doc__, citation="", features=datasets.Features(features)
        )

    def _predictions(self, inputs: Mapping[str, Sequence[Any]], tokenised: bool) -> Predictions:
        if unknown := set(inputs) - set(self.columns):
            raise TypeError(f"{type(self).__name__} does not take {', '.join(sorted(unknown))}")
        table = pl.DataFrame({column: list(inputs[name]) for name, column in self.columns.items()})
        if table.is_empty() or any(column.has_nulls() for column in table):
            raise ValueError("Give at least one row, and no None")
        return Predictions(table, tokenised)

    def _compute(self, tokenised: bool = False, **inputs: Sequence[Any]) -> dict[str, float]:
        return score(self._predictions(inputs, tokenised))


class RatingError(_Module):
    """RMSE and MAE of predicted ratings against true ones."""

    columns: ClassVar = {"predictions": "predicted_rating", "references": "rating"}


class TextQuality(_Module):
    """BLEU-1 and -4, ROUGE-1, -2 and -L, and USR of explanations against reference sentences."""

    columns: ClassVar = {"predictions": "explanation", "references": "reference"}


class Explainability(_Module):
    """FMR, FCR, DIV and USR of explanations against each row's true feature."""

    columns: ClassVar = {"predictions": "explanation", "references": "feature"}


class Coherence(_Module):
    """The sentiment judge's coherence of explanations with predicted ratings, and its chance."""

    columns: ClassVar = {"predictions": "explanation", "references": "predicted_rating"}

    def _compute(self, judge: str = DEFAULT_JUDGE, **inputs: Any) -> dict[str, float]:  # type: ignore[override]
        from cier.coherence.sentiment import load_judge

        metrics = score(self._predictions(inputs, tokenised=True), load_judge(judge))
        return {name: value for name, value in metrics.items() if name.startswith("coherence")}
