"""The sentiment judge: the stars that a review classifier reads in a text."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from cier.backbone.matmul import with_fast_matmul
from cier.coherence import DEFAULT_JUDGE
from cier.coherence.memo import judged_once
from cier.devices import visiting
from cier.errors import UserError
from cier.hub import loading
from cier.pretrained import load_tokenizer, unpadded_batches
from cier.progress import Listener, ignore


class SentimentJudge:
    """Always fp32: a lower precision changes verdicts."""

    def __init__(self, name: str = DEFAULT_JUDGE, device: str = "cpu") -> None:
        from transformers import AutoModelForSequenceClassification

        self.tokenizer = load_tokenizer(name)
        with loading(name):
            self.model, report = AutoModelForSequenceClassification.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
        if report["missing_keys"] or self.model.config.num_labels != 5:
            raise UserError(
                f"'{name}' cannot be the judge: it must classify text into 1 to 5 stars, as "
                f"{DEFAULT_JUDGE} does."
            )
        with_fast_matmul(self.model).eval()
        self.device = device

    def probabilities(
        self, texts: Sequence[str], listener: Listener = ignore, memo: Path | None = None
    ) -> NDArray[np.float64]:
        """[texts, 5], for 1 to 5 stars. Each distinct text is judged once."""
        return judged_once(partial(self._judge, listener), texts, memo)

    @torch.no_grad()
    def _judge(self, listener: Listener, texts: list[str]) -> NDArray[np.float64]:
        limit = min(self.tokenizer.model_max_length, self.model.config.max_position_embeddings)
        probabilities = np.empty((len(texts), 5))
        batches = unpadded_batches(self.tokenizer, texts, limit, "judge", listener)
        with visiting(self.model, self.device):
            for numbers, inputs in batches:
                logits = self.model(input_ids=inputs.to(self.device)).logits
                probabilities[numbers] = logits.double().softmax(dim=-1).cpu().numpy()
        return probabilities


@lru_cache(maxsize=1)
def load_judge(name: str = DEFAULT_JUDGE, device: str | None = None) -> SentimentJudge:
    """The judge, kept for the next file; on the GPU if there is one, unless `device` is given."""
    return SentimentJudge(name, device or ("cuda" if torch.cuda.is_available() else "cpu"))
