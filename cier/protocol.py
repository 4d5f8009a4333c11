"""The rules that all models of a benchmark share."""

from pydantic import Field, PositiveInt

from cier.coherence import DEFAULT_JUDGE
from cier.config import Config


class Protocol(Config):
    # Cuts every reference, so that models with different tokenizers face the same ones.
    reference_tokenizer: str
    max_tokens: int = Field(default=20, ge=1, le=256)
    judge: str = DEFAULT_JUDGE
    # Caps for short runs, on the training part and on each of the other two.
    max_training_rows: PositiveInt | None = None
    max_held_out_rows: PositiveInt | None = None
