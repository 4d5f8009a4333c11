"""What DeepCoNN and NARRE share: they rate from the user's and the item's training texts."""

from abc import abstractmethod
from typing import Any

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from cier.layers.reviews import survey_reviews
from cier.models.base import Dimensions, Dropout, Examples, Loss, Pairs, Tensors
from cier.models.baseline import SMOKE, Baseline, BaselineConfig, pairs_of, rating_loss

SMALL_READER: dict[str, Any] = {
    "word_width": 100,
    "filters": 50,
    "learning_rate": 5e-4,
}
SMOKE_READER: dict[str, Any] = {"word_width": 8, "filters": 8, "width": 8, **SMOKE}


class ReviewReaderConfig(BaselineConfig):
    word_width: PositiveInt = 300
    filters: PositiveInt = 100
    width: PositiveInt = 32
    dropout: Dropout = 0.5
    learning_rate: PositiveFloat = 2e-3
    batch_size: PositiveInt = 100


class ReviewReader(Baseline):
    @classmethod
    def survey(
        cls, config: Any, dimensions: Dimensions, training: Examples, device: str
    ) -> Tensors:
        return super().survey(config, dimensions, training, device) | survey_reviews(
            dimensions, training
        )

    def forward(self, batch: Tensors) -> dict[str, Loss]:
        predicted = self.rate_without(pairs_of(batch), batch.get("row"))
        return {"rating": rating_loss(predicted, batch["rating"])}

    def rate(self, pairs: Pairs) -> Tensor:
        return self.rate_without(pairs, None)

    @abstractmethod
    def rate_without(self, pairs: Pairs, own_rows: Tensor | None) -> Tensor:
        """A training row must not read its own text, which would give its rating away."""
