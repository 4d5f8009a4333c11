"""The rules that all models of a benchmark share."""

from collections.abc import Sequence

from pydantic import Field, PositiveInt

from cier.coherence import DEFAULT_JUDGE
from cier.config import Config
from cier.pretrained import PretrainedName, cut_texts, load_tokenizer


class Protocol(Config):
    # Cuts every reference, so that models with different tokenizers face the same ones.
    reference_tokenizer: PretrainedName
    max_tokens: int = Field(default=20, ge=1, le=256)
    judge: PretrainedName = DEFAULT_JUDGE
    calibrated_judge: bool = True
    steerability_rows: PositiveInt = 100
    # Caps for short runs, on the training part and on each of the other two.
    max_training_rows: PositiveInt | None = None
    max_held_out_rows: PositiveInt | None = None

    def cut(self, texts: Sequence[str]) -> list[str]:
        return cut_texts(load_tokenizer(self.reference_tokenizer), texts, self.max_tokens)
