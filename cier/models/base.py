"""What the training loop, the decoder and the flows ask of a model.

Every model is a `Recommender`. One that learns by gradient steps is a `Trainable`, and one that
writes its explanation token by token is a `Writer`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from cier.config import Config
from cier.decoding import DecodingState, greedy_decode

# The index of a user or item that has no training row.
UNSEEN = -1
# The two owners of a row.
SIDES = ("user", "item")

# The most by which `min_steps` multiplies the epochs: a few dozen rows teach no more by repetition.
_MOST_STRETCH = 10

# Named tensors on the CPU.
Tensors = dict[str, Tensor]
# What a model reads off its training rows: tensors, or text and numbers in plain containers.
Facts = dict[str, Any]

Probability = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Shrinkage = Annotated[float, Field(gt=0, le=1)]


class ModelConfig(Config):
    """Each model adds its own settings."""

    # Settings that leave the trained weights as they are.
    inference_only: ClassVar[set[str]] = {"inference_batch_size"}

    inference_batch_size: PositiveInt = 256


class TrainingConfig(ModelConfig):
    """The settings that the shared loop reads. The defaults are the baselines' protocol."""

    epochs: PositiveInt = 100
    # On few rows, more epochs run, so that there are this many steps.
    min_steps: NonNegativeInt = 0
    # Stop after this many epochs that do not improve the validation loss, and restore the best.
    # None runs every epoch and keeps the last.
    patience: PositiveInt | None = 5
    batch_size: PositiveInt = 128
    max_gradient_norm: PositiveFloat | None = None
    # The last share of the steps, over which the learning rates fall linearly to zero.
    decay_share: Probability = 0.0
    # Multiplies the learning rates after each epoch that does not improve the validation loss.
    setback_decay: Shrinkage = 1.0

    @property
    def stages(self) -> int:
        """Each stage is a whole run of the loop, with a fresh optimizer."""
        return 1

    def epochs_for(self, steps_per_epoch: int) -> int:
        wanted = math.ceil(self.min_steps / steps_per_epoch)
        return max(self.epochs, min(wanted, _MOST_STRETCH * self.epochs))


class Dimensions(Config):
    """What a model takes from the data and the protocol rather than from its own settings."""

    users: PositiveInt
    items: PositiveInt
    max_tokens: PositiveInt
    # The benchmark's reference tokenizer, for a model that has none of its own.
    tokenizer: str = ""
    tokenizer_revision: str | None = None


@dataclass(frozen=True)
class Pairs:
    """All that a model sees of a test row."""

    user_idx: Tensor
    item_idx: Tensor

    def __len__(self) -> int:
        return len(self.user_idx)

    def __getitem__(self, rows: slice | Tensor) -> Pairs:
        return Pairs(self.user_idx[rows], self.item_idx[rows])


@dataclass(frozen=True)
class Examples:
    """Training or validation rows."""

    pairs: Pairs
    ratings: Tensor
    explanations: Sequence[str]
    features: Sequence[str]
    # Polars tables, for a model that `reads_tables`. The first has the same rows, with `user`,
    # `item`, `user_idx`, `item_idx`, `rating`, `explanation`, `feature`, `text` and `time`. The
    # second has a row for each item index in order: `item`, `item_idx`, `title` and other facts.
    table: Any = None
    items: Any = None


class Loss(NamedTuple):
    """A sum with its count, so that a mean over batches does not depend on the batch size."""

    total: Tensor
    size: int
    weight: float = 1.0

    @property
    def mean(self) -> Tensor:
        return self.total / max(self.size, 1)


def joint_loss(losses: Mapping[str, Loss]) -> Tensor:
    """The weighted sum of the mean losses (equation 10)."""
    return torch.stack([loss.weight * loss.mean for loss in losses.values()]).sum()


class Recommender(nn.Module):
    presets: ClassVar[Mapping[str, ModelConfig]] = dict.fromkeys(
        ("paper", "small", "smoke"), ModelConfig()
    )
    # Whether `Examples` has its tables, and so whether a change to them trains the model again.
    # A user's own model always has them.
    reads_tables: ClassVar[bool] = False
    # If low, a benchmark has it rate every item for each test user. If high, it rates only the
    # pairs that it explains.
    rating_cost: ClassVar[Literal["low", "usual", "high"]] = "usual"
    ranks_by_popularity: ClassVar[bool] = False

    def __init__(
        self, config: Any, dimensions: Dimensions, facts: Facts, dtype: torch.dtype
    ) -> None:
        """`dtype` is for frozen pretrained weights. Trained ones are always fp32."""
        super().__init__()
        self.config = config
        self.dimensions = dimensions
        self.facts = facts

    @classmethod
    def survey(cls, config: Any, dimensions: Dimensions, training: Examples, device: str) -> Facts:
        """The model's `facts`: what it reads off the training rows, such as a vocabulary.

        They are saved with it, except those whose name starts with `training_`.
        """
        return {}

    @classmethod
    def notice(cls, config: Any, rows: int) -> str | None:
        """What a user must be told before it answers that many rows, such as what it will cost."""
        return None

    @property
    def takes_rating(self) -> bool:
        """Whether the explanation can be asked for at another rating than the predicted one."""
        return False

    def prepare_inference(self) -> None:
        """Called once training and saving are over, before any prediction."""
        self.eval()

    def rate(self, pairs: Pairs) -> Tensor | None:
        """The predicted ratings, if the model gives any."""
        return None

    def explain(self, pairs: Pairs) -> list[str] | None:
        """The explanations, if the model gives any."""
        return None

    def predict(
        self, pairs: Pairs, ratings: Tensor | None = None
    ) -> tuple[Tensor | None, list[str] | None]:
        """The predicted ratings, and the explanations of them (or of `ratings`, if given)."""
        return self.rate(pairs), self.explain(pairs)

    def details(
        self, pairs: Pairs, ratings: Tensor | None = None
    ) -> tuple[Tensor | None, list[str] | None]:
        """Each pair's distribution over the five ratings and its keyword, if the model has them."""
        return None, None

    def with_newcomers(self, rows: Examples) -> Self | None:
        """A copy that also knows these rows' users and items, or None if that takes training.

        Their indices go on from those that it has. Its answers for the others stay as they are.
        """
        return None

    def save_weights(self, folder: Path) -> None:
        # Copies, since under ZeRO the weights are views of one flat buffer.
        if weights := {name: weight.detach().clone() for name, weight in self._weights()}:
            save_file(weights, folder / "weights.safetensors")

    @torch.no_grad()
    def load_weights(self, folder: Path) -> None:
        if weights := self._weights():
            saved = load_file(folder / "weights.safetensors")
            for name, weight in weights:
                weight.copy_(saved[name])

    def provenance(self) -> dict[str, str]:
        """The settings that pin pretrained parts to the revisions in use, to log and save."""
        return {}

    def _weights(self) -> list[tuple[str, Tensor]]:
        """Unlike `state_dict`, this lists tied weights once."""
        return list(chain(self.named_parameters(), self.named_buffers()))


class Trainable(Recommender, ABC):
    presets: ClassVar[Mapping[str, ModelConfig]] = dict.fromkeys(
        ("paper", "small"), TrainingConfig()
    ) | {"smoke": TrainingConfig(epochs=2)}
    config: TrainingConfig

    def begin_stage(self, stage: int) -> None:
        """Choose the weights that train in this stage, counted from 1."""

    def encode(self, examples: Examples) -> Tensors:
        """The examples as columns, made once for all epochs."""
        pairs = examples.pairs
        return {"user_idx": pairs.user_idx, "item_idx": pairs.item_idx, "rating": examples.ratings}

    def training_batch(
        self, rows: Tensors, step: int, steps: int, generator: torch.Generator
    ) -> Any:
        """The input of `forward` at a step (from 0). The column `row` numbers training rows.

        A dictionary or dataclass of tensors with a row for each example, so that it can be cut up.
        """
        return rows

    def validation_batch(self, rows: Tensors) -> Any:
        """The input of `forward` for validation, with nothing random in it."""
        return rows

    @abstractmethod
    def forward(self, batch: Any) -> dict[str, Loss]:
        """The batch's losses by name."""

    def loss_sizes(self, batch: Any) -> dict[str, int] | None:
        """Each loss's `size`, if known without `forward`. It saves a pass when accumulating."""
        return None

    def validation_loss(self, losses: Mapping[str, Loss]) -> Tensor:
        """What chooses the best epoch."""
        return joint_loss(losses)

    @abstractmethod
    def optimizer(self) -> torch.optim.Optimizer: ...


class Writer(Trainable):
    eos: int

    @abstractmethod
    def start(
        self, pairs: Pairs, ratings: Tensor | None = None
    ) -> tuple[Tensor | None, DecodingState]:
        """The predicted ratings, and a state that explains them (or `ratings`, if given)."""

    @abstractmethod
    def texts(self, sentences: list[list[int]]) -> list[str]:
        """The decoder's tokens as text."""

    def rate(self, pairs: Pairs) -> Tensor | None:
        return self.start(pairs)[0]

    def explain(self, pairs: Pairs) -> list[str] | None:
        return self.predict(pairs)[1]

    def predict(
        self, pairs: Pairs, ratings: Tensor | None = None
    ) -> tuple[Tensor | None, list[str] | None]:
        predicted, state = self.start(pairs, ratings)
        return predicted, self.texts(greedy_decode(state, self.eos, self.dimensions.max_tokens))
