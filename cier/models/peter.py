"""PETER (Li, Zhang and Chen, 2021): a small Transformer over the user, the item and the words.

PETER+ is left out: it is given the true feature of each test row.
"""

from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from cier.backbone.continuation import Forced, start_writing, teacher_force
from cier.decoding import DecodingState
from cier.devices import send
from cier.layers.ids import PairTables
from cier.layers.initial import uniform_embedding
from cier.layers.rating_head import RatingHead
from cier.layers.transformer import Transformer
from cier.models.base import (
    UNSEEN,
    Dimensions,
    Dropout,
    Loss,
    ModelConfig,
    Pairs,
    Shrinkage,
    Tensors,
)
from cier.models.baseline import (
    SMALL,
    SMOKE,
    BaselineConfig,
    WritingBaseline,
    pairs_of,
    rating_loss,
    text_loss,
)


class PeterConfig(BaselineConfig):
    inference_only: ClassVar[set[str]] = {"inference_batch_size", "stand_ins"}

    width: PositiveInt = 512
    layers: PositiveInt = 2
    heads: PositiveInt = 2
    feed_forward_width: PositiveInt = 2048
    dropout: Dropout = 0.2
    context_weight: NonNegativeFloat = 1.0
    rating_weight: NonNegativeFloat = 0.1
    start_at_mean: bool = False
    stand_ins: NonNegativeInt = 0  # known IDs over which an unseen one's rating is averaged
    optimizer: Literal["adam", "sgd"] = "sgd"
    learning_rate: PositiveFloat = 1.0
    setback_decay: Shrinkage = 0.25
    max_gradient_norm: PositiveFloat | None = 1.0

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width={self.width} must be a multiple of heads={self.heads}")
        return self


# CER and ERRA are built on PETER, and start from the same settings.
SMALL_TRANSFORMER: dict[str, Any] = {
    "width": 128,
    "layers": 2,
    "feed_forward_width": 512,
    "id_spread": 0.02,
    "rating_weight": 1,
    "start_at_mean": True,
    "optimizer": "adam",
    "learning_rate": 2e-3,
    "rating_learning_rate": 1e-4,
    "setback_decay": 1,
    "epochs": 5,
    "min_steps": 380,
    "stand_ins": 32,
    **SMALL,
}
SMOKE_TRANSFORMER: dict[str, Any] = {
    "width": 16,
    "layers": 1,
    "feed_forward_width": 32,
    "stand_ins": 32,
    **SMOKE,
}


class Peter(WritingBaseline):
    presets: ClassVar[dict[str, ModelConfig]] = {
        "paper": PeterConfig(),
        "small": PeterConfig(**SMALL_TRANSFORMER),
        "smoke": PeterConfig(**SMOKE_TRANSFORMER),
    }
    mutual: ClassVar[int] = 2  # the user may see the item
    rating_inputs: ClassVar[int] = 1
    config: PeterConfig

    def __init__(
        self, config: PeterConfig, dimensions: Dimensions, facts: Tensors, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        self.ids = PairTables(dimensions, config.width, config.id_spread)
        self.bos = nn.Parameter(uniform_embedding(1, config.width).weight.detach())
        self.transformer = Transformer(
            len(self.vocabulary),
            config.width,
            config.layers,
            config.heads,
            config.feed_forward_width,
            config.dropout,
            self.mutual,
        )
        self.rating = self._rating_head(self.rating_inputs)

    def forward(self, batch: Tensors) -> dict[str, Loss]:
        lead = self._lead(batch)
        forced = teacher_force(self.transformer, lead, batch["target"])
        predicted = self._rate(lead, forced.lead)
        return {
            "text": text_loss(forced.logits, forced.tokens),
            "context": self._context_loss(forced),
            "rating": rating_loss(predicted, batch["rating"], self.config.rating_weight),
            **self._further_losses(batch, forced, predicted),
        }

    def start(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[Tensor, DecodingState]:
        predicted, writing = self._start(pairs, self.dimensions.max_tokens)
        is_unseen = (pairs.user_idx == UNSEEN) | (pairs.item_idx == UNSEEN)
        if self.config.stand_ins and is_unseen.any():
            predicted[is_unseen] = self._averaged_ratings(pairs[is_unseen])
        return predicted, writing

    def _start(self, pairs: Pairs, max_tokens: int) -> tuple[Tensor, DecodingState]:
        lead = self._lead({"user_idx": pairs.user_idx, "item_idx": pairs.item_idx})
        states, writing = start_writing(self.transformer, lead, max_tokens)
        return self._rate(lead, states), writing

    def _averaged_ratings(self, pairs: Pairs) -> Tensor:
        """A table's mean is near zero, and the layer norms blow it up into no average ID at all."""
        generator, count = torch.Generator().manual_seed(0), self.config.stand_ins
        users, items = (
            torch.randperm(known, generator=generator)[torch.arange(count) % known]
            for known in (self.dimensions.users, self.dimensions.items)
        )
        stood_in = (
            Pairs(
                pairs.user_idx.where(pairs.user_idx != UNSEEN, user),
                pairs.item_idx.where(pairs.item_idx != UNSEEN, item),
            )
            for user, item in zip(users, items, strict=True)
        )
        return torch.stack([self._start(each, max_tokens=0)[0] for each in stood_in]).mean(dim=0)

    def _rating_head(self, inputs: int) -> RatingHead:
        width, start = self.config.width, self.mean_rating if self.config.start_at_mean else None
        return RatingHead(inputs * width, width, layers=1, start=start)

    def _lead(self, rows: Tensors) -> Tensor:
        """[rows, positions, width]: everything up to and including BOS."""
        ids = self.ids(pairs_of(rows))
        return torch.cat([ids, self.bos.expand(len(ids), 1, -1)], dim=1)

    def _rate(self, lead: Tensor, states: Tensor) -> Tensor:
        ratings: Tensor = self.rating(states[:, 0])
        return ratings

    def _context_loss(self, forced: Forced) -> Loss:
        """The item's position predicts every word of the sentence."""
        context = self.transformer.logits(forced.lead[:, 1]).log_softmax(dim=-1)
        is_word = forced.tokens != self.eos
        rows, words = (send(each[is_word], context.device) for each in (forced.rows, forced.tokens))
        return Loss(-context[rows, words].sum(), len(words), self.config.context_weight)

    def _further_losses(self, batch: Tensors, forced: Forced, predicted: Tensor) -> dict[str, Loss]:
        return {}
