"""What the paper's baselines share: an optimizer, two losses, and how an epoch is chosen."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from cier.devices import send
from cier.layers.ids import IdTable
from cier.layers.rating_head import RatingHead
from cier.layers.vocabulary import Vocabulary, training_tokens
from cier.models.base import (
    Dimensions,
    Examples,
    Loss,
    Pairs,
    Tensors,
    Trainable,
    TrainingConfig,
    Writer,
)
from cier.pretrained import load_tokenizer

# The `small` presets were tuned on validation rows; docs/baselines.md gives the reasons.
SMALL: dict[str, Any] = {"batch_size": 64, "decay_share": 0.4}
# Enough for every stage to run, and no more.
SMOKE: dict[str, Any] = {"epochs": 2, "batch_size": 24}


class BaselineConfig(TrainingConfig):
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: PositiveFloat = 1e-3
    id_learning_rate: PositiveFloat | None = None  # of the user and item tables, if it differs
    rating_learning_rate: PositiveFloat | None = None  # of a rating perceptron, if it differs
    weight_decay: NonNegativeFloat = 0.0
    adam_epsilon: PositiveFloat = 1e-8
    id_spread: PositiveFloat = 0.1  # the tables start uniform within this of zero


def pairs_of(rows: Tensors) -> Pairs:
    return Pairs(rows["user_idx"], rows["item_idx"])


def rating_loss(predicted: Tensor, ratings: Tensor, weight: float = 1.0) -> Loss:
    total = mse_loss(predicted, send(ratings, predicted.device), reduction="sum")
    return Loss(total, len(ratings), weight)


def text_loss(logits: Tensor, tokens: Tensor) -> Loss:
    return Loss(cross_entropy(logits, send(tokens, logits.device), reduction="sum"), len(tokens))


class Baseline(Trainable):
    config: BaselineConfig

    @classmethod
    def survey(
        cls, config: Any, dimensions: Dimensions, training: Examples, device: str
    ) -> Tensors:
        return {"mean_rating": training.ratings.mean()}

    @property
    def mean_rating(self) -> float:
        return float(self.facts["mean_rating"])

    def validation_loss(self, losses: Mapping[str, Loss]) -> Tensor:
        """NLL + MSE, unweighted and without any other term of the training loss."""
        chosen = [loss.mean for name, loss in losses.items() if name in ("text", "rating")]
        return torch.stack(chosen).sum()

    def optimizer(self) -> torch.optim.Optimizer:
        config = self.config
        own_rates = {IdTable: config.id_learning_rate, RatingHead: config.rating_learning_rate}
        rates = dict.fromkeys(self.parameters(), config.learning_rate)
        for module in self.modules():
            if own_rate := own_rates.get(type(module)):
                rates |= dict.fromkeys(module.parameters(), own_rate)
        rates = {weight: rate for weight, rate in rates.items() if weight.requires_grad}
        groups = [
            {
                "params": [weight for weight in rates if rates[weight] == rate],
                "lr": rate,
                "weight_decay": config.weight_decay,
            }
            for rate in dict.fromkeys(rates.values())
        ]
        if config.optimizer == "sgd":
            return torch.optim.SGD(groups, fused=True)
        return torch.optim.AdamW(groups, eps=config.adam_epsilon, fused=True)


class WritingBaseline(Baseline, Writer):
    """Writes in the reference tokenizer's tokens, narrowed to those of the training rows."""

    eos = Vocabulary.EOS

    def __init__(
        self, config: Any, dimensions: Dimensions, facts: Tensors, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        self.vocabulary = Vocabulary(self.tokenizer(config, dimensions), facts["vocabulary"])

    @classmethod
    def tokenizer(cls, config: Any, dimensions: Dimensions) -> Any:
        return load_tokenizer(dimensions.tokenizer, dimensions.tokenizer_revision)

    @classmethod
    def survey(
        cls, config: Any, dimensions: Dimensions, training: Examples, device: str
    ) -> Tensors:
        tokenizer = cls.tokenizer(config, dimensions)
        tokens = training_tokens(tokenizer, training.explanations, dimensions.max_tokens)
        return super().survey(config, dimensions, training, device) | {"vocabulary": tokens}

    def encode(self, examples: Examples) -> Tensors:
        target = self.vocabulary.encode(examples.explanations, self.dimensions.max_tokens)
        return super().encode(examples) | {"target": target}

    def texts(self, sentences: list[list[int]]) -> list[str]:
        return self.vocabulary.texts(sentences)
