"""CER (Raczyński, Lango and Stefanowski, 2023): PETER, whose sentence must imply its rating."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cier.backbone.continuation import Forced
from cier.devices import send
from cier.models.base import Dimensions, Loss, ModelConfig, Tensors
from cier.models.baseline import rating_loss
from cier.models.peter import SMALL_TRANSFORMER, SMOKE_TRANSFORMER, Peter, PeterConfig


class CerConfig(PeterConfig):
    coherence_weight: NonNegativeFloat = 0.1


class Cer(Peter):
    presets: ClassVar[dict[str, ModelConfig]] = {
        "paper": CerConfig(),
        "small": CerConfig(**SMALL_TRANSFORMER),
        "smoke": CerConfig(**SMOKE_TRANSFORMER),
    }
    config: CerConfig

    def __init__(
        self, config: CerConfig, dimensions: Dimensions, facts: Tensors, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        self.text_rating = self._rating_head(inputs=1)

    def _further_losses(self, batch: Tensors, forced: Forced, predicted: Tensor) -> dict[str, Loss]:
        """The gradient reaches both ratings. The maximum is over real positions only."""
        states = forced.states
        rows = send(forced.rows, states.device)[:, None].expand_as(states)
        maxima = states.new_zeros(len(predicted), states.shape[1])
        maxima = maxima.scatter_reduce(0, rows, states, "amax", include_self=False)
        implied = self.text_rating(maxima)
        return {"coherence": rating_loss(implied, predicted, self.config.coherence_weight)}
