"""Att2Seq (Dong et al., 2017): an LSTM writes from the IDs. It predicts no rating.

The version behind the published numbers has no attention, so neither has this.
"""

from typing import Any, ClassVar

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from cier.backbone.prompt import NO_TOKEN
from cier.decoding import DecodingState
from cier.layers.ids import PairTables
from cier.layers.initial import uniform_linear
from cier.layers.recurrent import Hidden, RecurrentDecoder
from cier.layers.vocabulary import Vocabulary
from cier.models.base import Dimensions, Dropout, Examples, Loss, ModelConfig, Pairs, Tensors
from cier.models.baseline import SMOKE, BaselineConfig, WritingBaseline, pairs_of, text_loss


class Att2SeqConfig(BaselineConfig):
    id_width: PositiveInt = 64
    width: PositiveInt = 512
    layers: PositiveInt = 2
    dropout: Dropout = 0.2  # between layers
    output_dropout: Dropout = 0.0
    start_at_frequencies: bool = False  # of the training tokens, in the output's bias
    # Added to the forget gates' start. The IDs enter only at the first step, and must outlast it.
    forget_bias: float = 0.0
    learning_rate: PositiveFloat = 1e-4
    batch_size: PositiveInt = 50
    max_gradient_norm: PositiveFloat | None = 5.0


class Att2Seq(WritingBaseline):
    presets: ClassVar[dict[str, ModelConfig]] = {
        "paper": Att2SeqConfig(),
        "small": Att2SeqConfig(
            width=192,
            layers=1,
            id_spread=0.02,
            output_dropout=0.3,
            start_at_frequencies=True,
            forget_bias=3,
            learning_rate=4e-3,
            max_gradient_norm=1,
            epochs=7,
            min_steps=540,
            batch_size=50,
            decay_share=0.4,
        ),
        "smoke": Att2SeqConfig(id_width=8, width=16, **SMOKE),
    }
    config: Att2SeqConfig

    def __init__(
        self, config: Att2SeqConfig, dimensions: Dimensions, facts: Tensors, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        self.ids = PairTables(dimensions, config.id_width, config.id_spread)
        self.encoder = uniform_linear(2 * config.id_width, config.layers * config.width)
        between = config.dropout if config.layers > 1 else 0.0
        cell = nn.LSTM(config.width, config.width, config.layers, dropout=between)
        for layer in range(config.layers):
            cell.get_parameter(f"bias_ih_l{layer}").detach().chunk(4)[1].add_(config.forget_bias)
        self.decoder = RecurrentDecoder(cell, len(self.vocabulary), config.output_dropout)
        if "training_tokens" in facts:  # a saved model has its weights instead
            tokens = facts["training_tokens"]
            counts = tokens[tokens != NO_TOKEN].bincount(minlength=len(self.vocabulary))
            with torch.no_grad():
                self.decoder.output.bias.copy_((counts + 1).log() - (counts + 1).log().mean())

    @classmethod
    def survey(
        cls, config: Any, dimensions: Dimensions, training: Examples, device: str
    ) -> Tensors:
        facts = super().survey(config, dimensions, training, device)
        if config.start_at_frequencies:
            vocabulary = Vocabulary(cls.tokenizer(config, dimensions), facts["vocabulary"])
            facts["training_tokens"] = vocabulary.encode(
                training.explanations, dimensions.max_tokens
            )
        return facts

    def forward(self, batch: Tensors) -> dict[str, Loss]:
        return {"text": text_loss(*self.decoder(self._encode(pairs_of(batch)), batch["target"]))}

    def start(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[None, DecodingState]:
        return None, self.decoder.start(self._encode(pairs), len(pairs))

    def _encode(self, pairs: Pairs) -> Hidden:
        encoded = self.encoder(self.ids(pairs).flatten(1)).tanh()
        hidden = torch.stack(encoded.chunk(self.config.layers, dim=1))
        return hidden, torch.zeros_like(hidden)
