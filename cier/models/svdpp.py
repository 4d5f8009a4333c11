"""SVD++ (Koren, 2008): biases and factors, with the items that a user rated as a second vector."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from cier.devices import send
from cier.layers.history import History
from cier.models.base import (
    UNSEEN,
    Dimensions,
    Examples,
    Loss,
    ModelConfig,
    Pairs,
    Tensors,
    Trainable,
    TrainingConfig,
)
from cier.models.baseline import SMOKE, pairs_of, rating_loss


class SvdppConfig(TrainingConfig):
    """The defaults are Surprise's."""

    factors: PositiveInt = 20
    factor_spread: PositiveFloat = 0.1  # the standard deviation that they start with
    learning_rate: PositiveFloat = 0.007  # for each row, whatever the batch size
    regularisation: NonNegativeFloat = 0.02
    epochs: PositiveInt = 20
    patience: PositiveInt | None = None


class Svdpp(Trainable):
    presets: ClassVar[dict[str, ModelConfig]] = {
        "paper": SvdppConfig(),
        "small": SvdppConfig(factor_spread=0.02, regularisation=0.1, epochs=40, patience=5),
        "smoke": SvdppConfig(**SMOKE),
    }
    rating_cost = "low"
    config: SvdppConfig

    def __init__(
        self, config: SvdppConfig, dimensions: Dimensions, facts: Tensors, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        self.history = History(facts["user_idx"])

        def factors(count: int) -> nn.Parameter:
            return nn.Parameter(config.factor_spread * torch.randn(count, config.factors))

        self.user_bias = nn.Parameter(torch.zeros(dimensions.users))
        self.item_bias = nn.Parameter(torch.zeros(dimensions.items))
        self.user_factors = factors(dimensions.users)  # p
        self.item_factors = factors(dimensions.items)  # q
        self.implicit_factors = factors(dimensions.items)  # y

    @classmethod
    def survey(
        cls, config: Any, dimensions: Dimensions, training: Examples, device: str
    ) -> Tensors:
        return {
            "mean_rating": training.ratings.mean(),
            "user_idx": training.pairs.user_idx,
            "item_idx": training.pairs.item_idx,
        }

    def training_batch(
        self, rows: Tensors, step: int, steps: int, generator: torch.Generator
    ) -> Tensors:
        """An epoch's last batch steps less far."""
        share = len(rows["rating"]) / self.config.batch_size
        return rows | {"share": torch.full_like(rows["rating"], share)}

    def forward(self, batch: Tensors) -> dict[str, Loss]:
        predicted, squared_weights = self._rate(pairs_of(batch))
        share = float(batch["share"][0]) if "share" in batch else 1.0
        return {
            "rating": rating_loss(predicted, batch["rating"], share),
            "penalty": Loss(squared_weights, len(predicted), share * self.config.regularisation),
        }

    def validation_loss(self, losses: Mapping[str, Loss]) -> Tensor:
        return losses["rating"].mean

    def optimizer(self) -> torch.optim.Optimizer:
        # A batch's step is then the sum of its rows' steps on half the squared error.
        rate = self.config.learning_rate * self.config.batch_size / 2
        return torch.optim.SGD(self.parameters(), lr=rate, fused=True)

    def rate(self, pairs: Pairs) -> Tensor:
        return self._rate(pairs)[0]

    def _rate(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """The ratings, and the sum of squares of every weight that each one used."""
        device = self.user_bias.device
        rows, counts = self.history.rows(pairs.user_idx)
        rated, counts = send(self.facts["item_idx"][rows], device), send(counts, device)
        starts = counts.cumsum(0) - counts
        implicit = embedding_bag(rated, self.implicit_factors, starts, mode="sum")
        users, items = send(pairs.user_idx, device), send(pairs.item_idx, device)
        user, item = self.user_factors[users], self.item_factors[items]
        affinity = (item * (user + implicit / counts[:, None].sqrt())).sum(dim=1)
        # An unseen user or item adds nothing to the mean.
        user_bias = self.user_bias[users] * (users != UNSEEN)
        item_bias = self.item_bias[items] * (items != UNSEEN)
        affinity = affinity * ((users != UNSEEN) & (items != UNSEEN))

        squares = self.implicit_factors.square().sum(dim=1).index_select(0, rated).sum()
        for weights in (user, item, user_bias, item_bias):
            squares = squares + weights.square().sum()
        return float(self.facts["mean_rating"]) + user_bias + item_bias + affinity, squares
