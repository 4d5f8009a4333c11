"""PEPLER (Li, Zhang and Chen, 2023): GPT-2, prompted with a user vector and an item vector."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from cier.backbone.continuation import start_writing, teacher_force
from cier.backbone.language_model import LanguageModel, load_causal_model
from cier.decoding import DecodingState
from cier.errors import UserError
from cier.layers.ids import PairTables
from cier.layers.rating_head import RatingHead
from cier.models.base import Dimensions, Examples, Loss, ModelConfig, Pairs, Tensors
from cier.models.baseline import (
    SMOKE,
    BaselineConfig,
    WritingBaseline,
    pairs_of,
    rating_loss,
    text_loss,
)
from cier.pretrained import PretrainedName, load_tokenizer, loaded_revision

_RATING_WEIGHTS = {"mf": 0.01, "mlp": 1.0}


class PeplerConfig(BaselineConfig):
    variant: Literal["prompt", "mf", "mlp"] = "mf"
    gpt2: PretrainedName = "openai-community/gpt2"
    gpt2_revision: str | None = None  # the hub's latest, unless given
    gpt2_layers: PositiveInt | None = None  # keep only the first layers
    narrow_vocabulary: bool = False  # to the tokens of the training rows
    rating_weight: NonNegativeFloat | None = None  # the variant's published weight, unless given
    start_at_mean: bool = False  # for the dot product; it would stall the deep perceptron
    adam_epsilon: PositiveFloat = 1e-6

    @property
    def stages(self) -> int:
        return 2 if self.variant == "prompt" else 1


class Pepler(WritingBaseline):
    presets: ClassVar[dict[str, ModelConfig]] = {
        "paper": PeplerConfig(),
        "small": PeplerConfig(
            gpt2="distilbert/distilgpt2",
            narrow_vocabulary=True,
            id_spread=0.01,
            start_at_mean=True,
            learning_rate=2e-4,
            id_learning_rate=5e-3,
            max_gradient_norm=1,
            batch_size=32,
            epochs=2,
            decay_share=0.6,
        ),
        "smoke": PeplerConfig(
            gpt2="distilbert/distilgpt2", gpt2_layers=1, narrow_vocabulary=True, **SMOKE
        ),
    }
    config: PeplerConfig

    def __init__(
        self, config: PeplerConfig, dimensions: Dimensions, facts: Tensors, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        model = load_causal_model(
            config.gpt2, torch.float32, config.gpt2_layers, config.gpt2_revision
        )
        if model.config.model_type != "gpt2":
            raise UserError(
                f"PEPLER is built on GPT-2, and '{config.gpt2}' is a {model.config.model_type} "
                "model. Set gpt2 to one such as openai-community/gpt2-medium."
            )
        self.language_model = LanguageModel(model)
        words = model.get_input_embeddings().weight.detach()[self.vocabulary.tokens]
        model.set_input_embeddings(nn.Embedding.from_pretrained(words, freeze=False))
        model.get_output_embeddings().weight = model.get_input_embeddings().weight
        self.bos = nn.Parameter(words[self.eos].clone())

        width = self.language_model.width
        self.ids = PairTables(dimensions, width, config.id_spread)
        if config.variant == "mlp":
            self.rating = RatingHead(2 * width, 400, layers=3)

    @classmethod
    def tokenizer(cls, config: Any, dimensions: Dimensions) -> Any:
        return load_tokenizer(config.gpt2, config.gpt2_revision)

    @classmethod
    def survey(
        cls, config: Any, dimensions: Dimensions, training: Examples, device: str
    ) -> Tensors:
        facts = super().survey(config, dimensions, training, device)
        if not config.narrow_vocabulary:
            facts["vocabulary"] = torch.arange(len(cls.tokenizer(config, dimensions)))
        return facts

    def begin_stage(self, stage: int) -> None:
        """The layers wait for the last stage; the IDs and the word table train in both."""
        self.language_model.requires_grad_(stage == self.config.stages)
        self.language_model.model.get_input_embeddings().requires_grad_(True)

    def forward(self, batch: Tensors) -> dict[str, Loss]:
        config, lead = self.config, self._lead(pairs_of(batch))
        forced = teacher_force(self.language_model, lead, batch["target"])
        losses = {"text": text_loss(forced.logits, forced.tokens)}
        if config.variant != "prompt":
            weight = config.rating_weight
            weight = _RATING_WEIGHTS[config.variant] if weight is None else weight
            losses["rating"] = rating_loss(self._rate(lead), batch["rating"], weight)
        return losses

    def start(
        self, pairs: Pairs, ratings: Tensor | None = None
    ) -> tuple[Tensor | None, DecodingState]:
        lead = self._lead(pairs)
        _, writing = start_writing(self.language_model, lead, self.dimensions.max_tokens)
        # The dot product only regularises the IDs. As a rating it is useless.
        return self._rate(lead) if self.config.variant == "mlp" else None, writing

    def provenance(self) -> dict[str, str]:
        return {"gpt2_revision": self.config.gpt2_revision or loaded_revision(self.config.gpt2)}

    def _lead(self, pairs: Pairs) -> Tensor:
        return torch.cat([self.ids(pairs), self.bos.expand(len(pairs), 1, -1)], dim=1)

    def _rate(self, lead: Tensor) -> Tensor:
        if self.config.variant == "mf":
            start = self.mean_rating if self.config.start_at_mean else 0.0
            return start + (lead[:, 0] * lead[:, 1]).sum(dim=1)
        ratings: Tensor = self.rating(lead[:, :2].flatten(1))
        return ratings
