"""NRT (Li et al., 2017): a perceptron rates, and a GRU writes from the IDs and that rating."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from cier.decoding import DecodingState
from cier.layers.ids import PairTables
from cier.layers.initial import uniform_linear
from cier.layers.rating_head import RatingHead
from cier.layers.recurrent import RecurrentDecoder
from cier.models.base import Dimensions, Dropout, Loss, ModelConfig, Pairs, Tensors
from cier.models.baseline import (
    SMALL,
    SMOKE,
    BaselineConfig,
    WritingBaseline,
    pairs_of,
    rating_loss,
    text_loss,
)


class NrtConfig(BaselineConfig):
    id_width: PositiveInt = 300
    word_width: PositiveInt = 300
    width: PositiveInt = 400
    rating_layers: PositiveInt = 5
    rating_weight: NonNegativeFloat = 1.0
    start_at_mean: bool = False
    output_dropout: Dropout = 0.0
    learning_rate: PositiveFloat = 1e-4
    batch_size: PositiveInt = 200


class Nrt(WritingBaseline):
    presets: ClassVar[dict[str, ModelConfig]] = {
        "paper": NrtConfig(),
        "small": NrtConfig(
            id_width=64,
            id_spread=0.02,
            word_width=128,
            width=192,
            rating_layers=1,
            start_at_mean=True,
            output_dropout=0.3,
            learning_rate=4e-3,
            rating_learning_rate=5e-5,
            max_gradient_norm=1,
            epochs=7,
            min_steps=540,
            **SMALL,
        ),
        "smoke": NrtConfig(id_width=8, word_width=8, width=16, **SMOKE),
    }
    config: NrtConfig

    def __init__(
        self, config: NrtConfig, dimensions: Dimensions, facts: Tensors, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        self.ids = PairTables(dimensions, config.id_width, config.id_spread)
        start = self.mean_rating if config.start_at_mean else None
        self.rating = RatingHead(2 * config.id_width, config.width, config.rating_layers, start)
        self.encoder = uniform_linear(2 * config.id_width + 5, config.width)
        self.decoder = RecurrentDecoder(
            nn.GRU(config.word_width, config.width), len(self.vocabulary), config.output_dropout
        )

    @property
    def takes_rating(self) -> bool:
        return True

    def forward(self, batch: Tensors) -> dict[str, Loss]:
        predicted, hidden = self._encode(pairs_of(batch))
        return {
            "text": text_loss(*self.decoder(hidden, batch["target"])),
            "rating": rating_loss(predicted, batch["rating"], self.config.rating_weight),
        }

    def start(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[Tensor, DecodingState]:
        predicted, hidden = self._encode(pairs, ratings)
        return predicted, self.decoder.start(hidden, len(pairs))

    def _encode(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[Tensor, Tensor]:
        ids = self.ids(pairs).flatten(1)
        predicted = self.rating(ids)
        fed = predicted.detach() if ratings is None else ratings.to(ids.device)
        level = fed.floor().clamp(1, 5)[:, None] == torch.arange(1, 6, device=ids.device)
        return predicted, self.encoder(torch.cat([ids, level], dim=1)).tanh()[None]
