"""What the training loop, the decoder and the flows ask of a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from cier.config import Config
from cier.decoding import DecodingState

# The index of a user or item that has no training row.
UNSEEN = -1

# Tensors on the CPU whose first dimension is the row.
Rows = dict[str, Tensor]

Probability = Annotated[float, Field(ge=0, le=1)]


class ModelConfig(Config):
    """The settings that the shared loop reads. Each model adds its own."""

    epochs: PositiveInt
    patience: PositiveInt  # stop after this many epochs that do not improve the validation loss
    batch_size: PositiveInt
    inference_batch_size: PositiveInt
    max_gradient_norm: PositiveFloat
    # The last share of the steps, over which the learning rates fall linearly to zero.
    decay_share: Probability = 0.0


class Dimensions(Config):
    """What a model takes from the data and the protocol rather than from its own settings."""

    users: PositiveInt
    items: PositiveInt
    max_tokens: PositiveInt


@dataclass(frozen=True)
class Pairs:
    """All that a model sees of a test row."""

    user_idx: Tensor
    item_idx: Tensor

    def __len__(self) -> int:
        return len(self.user_idx)

    def __getitem__(self, rows: slice) -> "Pairs":
        return Pairs(self.user_idx[rows], self.item_idx[rows])


@dataclass(frozen=True)
class Examples:
    """Training or validation rows."""

    pairs: Pairs
    ratings: Tensor
    explanations: Sequence[str]
    features: Sequence[str]


class Loss(NamedTuple):
    """A sum with its count, so that a mean over batches does not depend on the batch size."""

    total: Tensor
    size: int
    weight: float = 1.0


def joint_loss(losses: Mapping[str, Loss]) -> Tensor:
    """The weighted sum of the mean losses (equation 10)."""
    return torch.stack([loss.weight * loss.total / loss.size for loss in losses.values()]).sum()


class Recommender(nn.Module, ABC):
    presets: ClassVar[Mapping[str, ModelConfig]]
    config: ModelConfig
    eos: int

    def __init__(self, config: Any, dimensions: Dimensions, dtype: torch.dtype) -> None:
        super().__init__()
        self.config = config
        self.dimensions = dimensions

    @abstractmethod
    def encode(self, examples: Examples) -> Rows:
        """The examples as tensors, made once for all epochs."""

    @abstractmethod
    def training_batch(self, rows: Rows, step: int, steps: int, generator: torch.Generator) -> Any:
        """The input of `forward` at a step (from 0) of training."""

    @abstractmethod
    def validation_batch(self, rows: Rows) -> Any:
        """The input of `forward` for validation, with nothing random in it."""

    @abstractmethod
    def forward(self, batch: Any) -> dict[str, Loss]:
        """The batch's losses by name."""

    @abstractmethod
    def optimizer(self) -> torch.optim.Optimizer: ...

    def prepare_inference(self) -> None:
        """Called once training and saving are over, before `rate` or `start`."""
        self.eval()

    @abstractmethod
    def rate(self, pairs: Pairs) -> Tensor:
        """The predicted ratings."""

    @abstractmethod
    def start(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[Tensor, DecodingState]:
        """The predicted ratings, and a state that explains them (or `ratings`, if given)."""

    @abstractmethod
    def texts(self, sentences: list[list[int]]) -> list[str]:
        """The decoder's tokens as text."""

    @abstractmethod
    def save_weights(self, folder: Path) -> None: ...

    @abstractmethod
    def load_weights(self, folder: Path) -> None: ...

    def provenance(self) -> dict[str, str]:
        """The settings that pin pretrained parts to the revisions in use, to log and save."""
        return {}
