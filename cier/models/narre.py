"""NARRE (Chen et al., 2018): attention over a user's and an item's reviews, plus biases."""

from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from cier.devices import send
from cier.layers.history import spans
from cier.layers.ids import IdTable, PairTables
from cier.layers.reviews import Reviews, TextConvolution, percentile
from cier.models.base import Dimensions, ModelConfig, Pairs, Shrinkage, Tensors
from cier.models.review_reader import SMALL_READER, SMOKE_READER, ReviewReader, ReviewReaderConfig


class NarreConfig(ReviewReaderConfig):
    attention_width: PositiveInt = 32
    length_percentile: Shrinkage = 0.9  # of a review's tokens, and of an owner's reviews


class _Tower(nn.Module):
    """Weighs each review by its text and by the other party: its item, or its user."""

    def __init__(self, config: NarreConfig, reviews: Reviews, side: str, other: str) -> None:
        super().__init__()
        self.reviews, self.history = reviews, reviews.histories[side]
        self.others = reviews.owners[other]
        self.most_reviews = percentile(self.history.counts, config.length_percentile)
        self.most_tokens = percentile(reviews.lengths, config.length_percentile)
        self.convolution = TextConvolution(reviews.vocabulary, config.word_width, config.filters)
        self.other_ids = IdTable(int(self.others.max()) + 1, config.width, config.id_spread)
        self.attention = nn.Sequential(
            nn.Linear(config.filters + config.width, config.attention_width),
            nn.ReLU(),
            nn.Linear(config.attention_width, 1, bias=False),
        )
        self.output = nn.Sequential(
            nn.Dropout(config.dropout), nn.Linear(config.filters, config.width)
        )

    def forward(self, owners: Tensor, own_rows: Tensor | None) -> Tensor:
        rows, counts = self.history.rows(owners, own_rows, self.most_reviews)
        lengths = self.reviews.lengths[rows].clamp(max=self.most_tokens)
        texts = self.convolution(self.reviews.tokens(rows, lengths), lengths)
        scores = self.attention(torch.cat([texts, self.other_ids(self.others[rows])], dim=1))
        owner, place = (send(each, texts.device) for each in spans(counts))
        padded = scores.new_full((len(owners), self.most_reviews), torch.finfo(scores.dtype).min)
        weights = padded.index_put((owner, place), scores.squeeze(1)).softmax(dim=1)[owner, place]
        pooled = texts.new_zeros(len(owners), texts.shape[1])
        read: Tensor = self.output(pooled.index_add(0, owner, weights[:, None] * texts))
        return read


class Narre(ReviewReader):
    presets: ClassVar[dict[str, ModelConfig]] = {
        "paper": NarreConfig(),
        "small": NarreConfig(id_spread=0.02, id_learning_rate=4e-3, **SMALL_READER),
        "smoke": NarreConfig(**SMOKE_READER),
    }
    config: NarreConfig

    def __init__(
        self, config: NarreConfig, dimensions: Dimensions, facts: Tensors, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        reviews = Reviews(facts)
        self.user = _Tower(config, reviews, "user", "item")
        self.item = _Tower(config, reviews, "item", "user")
        self.ids = PairTables(dimensions, config.width, config.id_spread)
        self.biases = PairTables(dimensions, 1, spread=0)
        self.output = nn.Linear(config.width, 1, bias=False)

    def rate_without(self, pairs: Pairs, own_rows: Tensor | None) -> Tensor:
        user, item = self.ids(pairs).unbind(dim=1)
        user = user + self.user(pairs.user_idx, own_rows)
        item = item + self.item(pairs.item_idx, own_rows)
        offsets: Tensor = self.output((user * item).relu()) + self.biases(pairs).sum(dim=1)
        return self.mean_rating + offsets.squeeze(1)
