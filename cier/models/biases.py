"""The floor for ratings: the mean, plus a regularised bias for the user and one for the item."""

from copy import copy
from typing import Any, ClassVar, Self

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import pad

from cier.layers.biases import biases_with_newcomers, fit_biases, rate_by_biases
from cier.models.base import Dimensions, Examples, ModelConfig, Pairs, Recommender, Tensors


class BiasesConfig(ModelConfig):
    """Each penalty acts as that many further ratings with no bias. None estimates it."""

    user_regularisation: NonNegativeFloat | None = None
    item_regularisation: NonNegativeFloat | None = None


class Biases(Recommender):
    rating_cost = "low"
    presets: ClassVar[dict[str, ModelConfig]] = dict.fromkeys(
        ("paper", "small", "smoke"), BiasesConfig()
    )

    @classmethod
    def survey(
        cls, config: Any, dimensions: Dimensions, training: Examples, device: str
    ) -> Tensors:
        """A last bias of zero is the one that UNSEEN indexes."""
        fitted = fit_biases(training, config.user_regularisation, config.item_regularisation)
        return {
            "mean_rating": fitted.mean,
            "user_bias": pad(fitted.user.biases, (0, 1)),
            "item_bias": pad(fitted.item.biases, (0, 1)),
            "penalties": torch.tensor([fitted.user.penalty, fitted.item.penalty]),
        }

    def with_newcomers(self, rows: Examples) -> Self:
        extended = copy(self)
        extended.facts = self.facts | biases_with_newcomers(self.facts, rows)
        return extended

    def rate(self, pairs: Pairs) -> Tensor:
        return rate_by_biases(self.facts, pairs)
