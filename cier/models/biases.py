"""The floor for ratings: the mean, plus a regularised bias for the user and one for the item."""

from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cier.models.base import Dimensions, Examples, ModelConfig, Pairs, Recommender, Tensors

_ROUNDS = 30


class BiasesConfig(ModelConfig):
    """Each penalty acts as that many further ratings with no bias."""

    user_regularisation: NonNegativeFloat = 15.0
    item_regularisation: NonNegativeFloat = 10.0


class Biases(Recommender):
    presets: ClassVar[dict[str, ModelConfig]] = dict.fromkeys(
        ("paper", "small", "smoke"), BiasesConfig()
    )

    @classmethod
    def survey(
        cls, config: Any, dimensions: Dimensions, training: Examples, device: str
    ) -> Tensors:
        """Alternating least squares. A last bias of zero is the one that UNSEEN indexes."""
        users, items = training.pairs.user_idx, training.pairs.item_idx
        mean = training.ratings.double().mean()
        residuals = training.ratings.double() - mean

        def solve(owners: Tensor, unexplained: Tensor, penalty: float) -> Tensor:
            biases = owners.bincount(unexplained) / (owners.bincount() + penalty)
            return torch.cat([biases, biases.new_zeros(1)])

        user = residuals.new_zeros(dimensions.users)
        for _ in range(_ROUNDS):
            item = solve(items, residuals - user[users], config.item_regularisation)
            user = solve(users, residuals - item[items], config.user_regularisation)
        return {"mean_rating": mean, "user_bias": user, "item_bias": item}

    def rate(self, pairs: Pairs) -> Tensor:
        user, item = self.facts["user_bias"], self.facts["item_bias"]
        return self.facts["mean_rating"] + user[pairs.user_idx] + item[pairs.item_idx]
