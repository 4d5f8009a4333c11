"""The sentiment judge: the stars that a review classifier reads in a text."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray

from cier.coherence import DEFAULT_JUDGE
from cier.errors import UserError
from cier.pretrained import load_tokenizer, loading
from cier.progress import Listener, Progress, ignore

_TOKENS_AT_ONCE = 2048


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
        self.model.to(device).eval()

    @torch.inference_mode()
    def stars(self, texts: Sequence[str], listener: Listener = ignore) -> NDArray[np.int64]:
        """Each text's top class. Distinct texts are judged once, in batches with no padding."""
        number_of = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        limit = min(self.tokenizer.model_max_length, self.model.config.max_position_embeddings)
        tokens = self.tokenizer(list(number_of), truncation=True, max_length=limit)["input_ids"]
        lengths = list(map(len, tokens))
        by_length = sorted(range(len(tokens)), key=lengths.__getitem__)
        stars = np.empty(len(tokens), dtype=np.int64)
        judged = 0
        for length, group in groupby(by_length, key=lengths.__getitem__):
            for batch in torch.tensor(list(group)).split(max(1, _TOKENS_AT_ONCE // length)):
                numbers = batch.tolist()
                inputs = torch.tensor([tokens[number] for number in numbers])
                logits = self.model(input_ids=inputs.to(self.model.device)).logits
                stars[numbers] = 1 + logits.argmax(dim=-1).cpu().numpy()
                judged += len(numbers)
                listener(Progress("judge", judged, len(tokens)))
        return stars[[number_of[text] for text in texts]]


@lru_cache(maxsize=1)
def load_judge(name: str = DEFAULT_JUDGE, device: str | None = None) -> SentimentJudge:
    """The judge, kept for the next file; on the GPU if there is one, unless `device` is given."""
    return SentimentJudge(name, device or ("cuda" if torch.cuda.is_available() else "cpu"))
