"""The rules that all models of a benchmark share."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from pydantic import Field, PositiveInt

from cier.coherence import DEFAULT_JUDGE
from cier.config import Config
from cier.pretrained import PretrainedName, cut_texts, load_tokenizer

MATCH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class Protocol(Config):
    # Cuts every reference, so that models with different tokenizers face the same ones.
    reference_tokenizer: PretrainedName
    max_tokens: int = Field(default=20, ge=1, le=256)
    judge: PretrainedName = DEFAULT_JUDGE
    calibrated_judge: bool = True
    match_encoder: PretrainedName = MATCH_ENCODER
    steerability_rows: PositiveInt = 100
    ranked_users: PositiveInt = 1_000  # a seeded sample, where more have test rows
    # Also rank by the rating alone with a model that takes long to rate every item.
    rank_every_item: bool = False
    # Caps for short runs, on the training part and on each of the other two.
    max_training_rows: PositiveInt | None = None
    max_held_out_rows: PositiveInt | None = None

    def cut(self, texts: Sequence[str]) -> list[str]:
        return list(_cut(self.reference_tokenizer, tuple(texts), self.max_tokens))


def protocol_of(parameters: Mapping[str, Any]) -> Protocol:
    """That of a finished job."""
    return Protocol(**{k: v for k, v in parameters.items() if k in Protocol.model_fields})


@lru_cache(maxsize=1)  # a split's jobs come one after another, with the same references
def _cut(tokenizer: str, texts: tuple[str, ...], max_tokens: int) -> list[str]:
    return cut_texts(load_tokenizer(tokenizer), texts, max_tokens)
