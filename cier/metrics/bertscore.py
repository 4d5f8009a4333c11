"""BERTScore (Zhang et al., 2020) as papers report it: F1, rescaled with its baseline."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from cier.hub import loading
from cier.metrics.metric import Metric
from cier.metrics.text import Column
from cier.progress import Listener, Progress

BERTSCORE = Metric(
    "bertscore",
    "BERTScore",
    "further",
    always_defined=False,
    meaning="How alike roberta-large finds the words of explanation and review; F1, rescaled",
)

MODEL, _LAYERS = "FacebookAI/roberta-large", 17
_BASELINE = 0.83122575  # the authors' F1 of unrelated English sentences, at that layer
_ROWS_AT_ONCE = 256  # the library keeps every token's vector


def bertscores(
    outputs: Sequence[str], references: Sequence[str], device: str, listener: Listener
) -> Column:
    """Each row's, in percent. An empty output scores 0, as an unrelated sentence does."""
    from bert_score.utils import bert_cos_score_idf

    from cier.devices import visiting

    model, tokenizer = _load()
    weights = defaultdict(lambda: 1.0, {tokenizer.cls_token_id: 0, tokenizer.sep_token_id: 0})
    scores = np.zeros(len(outputs))
    # Equal outputs come together, since the library encodes a text once in each call.
    rows = sorted((n for n, text in enumerate(outputs) if text.strip()), key=outputs.__getitem__)
    with visiting(model, device):
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            listener(Progress("BERTScore", start, len(rows)))
            some = rows[start : start + _ROWS_AT_ONCE]
            texts = [references[n].strip() or "." for n in some], [outputs[n] for n in some]
            f1 = bert_cos_score_idf(model, *texts, tokenizer, weights, batch_size=32, device=device)
            scores[some] = 100 * (f1[:, 2].numpy() - _BASELINE) / (1 - _BASELINE)
    return scores


@lru_cache(maxsize=1)
def _load() -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    from cier.backbone.language_model import keep_first_layers
    from cier.backbone.matmul import with_fast_matmul

    with loading(MODEL):
        # The library asks for this space in a way that transformers 5 ignores.
        tokenizer = AutoTokenizer.from_pretrained(
            MODEL, add_prefix_space=True, split_special_tokens=True
        )
        model = AutoModel.from_pretrained(MODEL, config=keep_first_layers(MODEL, _LAYERS))
    return with_fast_matmul(model).eval(), tokenizer
