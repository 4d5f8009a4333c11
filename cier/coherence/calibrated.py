"""The calibrated judge: a sentence's tone, held against its rating as people held it.

The weights were fitted on 400 labels by Raczyński, Lango and Stefanowski (ECAI 2023), with
tests/benchmarks/calibration.py. They hold only for this model and this question.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from cier.backbone.matmul import with_fast_matmul
from cier.coherence.memo import judged_once
from cier.devices import visiting
from cier.hub import loading
from cier.pretrained import cut_texts, load_tokenizer, unpadded_batches
from cier.progress import Listener, ignore

MODEL = "google/flan-t5-base"
WEIGHTS = (2.5, -1.27, -0.52, 0.73, 0.7)  # of `terms`

_QUESTION = "Review: {}\nIs this review positive, neutral or negative?"
_TONES = {"negative": -1.0, "neutral": 0.0, "positive": 1.0}
_MOST_TOKENS = 400  # of a text, which leaves room for the question


def terms(ratings: ArrayLike, tones: ArrayLike) -> NDArray[np.float64]:
    """[rows, 5]. Ratings up to 2, of 3, and from 4 each have a line.

    A rating counts as the nearest whole one, as the labels' were. A blend of two lines would be
    flat somewhere between them, and pass every sentence there.
    """
    side = (np.floor(np.asarray(ratings, dtype=float) + 0.5) - 3).clip(-1, 1)
    tone, middle = np.asarray(tones, dtype=float), 1 - np.abs(side)
    return np.stack(
        [side * tone, middle * tone, middle, (-side).clip(min=0), np.ones_like(side)], 1
    )


def fits_rating(ratings: ArrayLike, tones: ArrayLike) -> NDArray[np.bool_]:
    """Whether people would more likely than not call the two coherent."""
    return np.asarray(terms(ratings, tones) @ np.array(WEIGHTS) > 0)


class ToneReader:
    def __init__(self, device: str) -> None:
        from transformers import AutoModelForSeq2SeqLM

        self.tokenizer = load_tokenizer(MODEL)
        with loading(MODEL):
            self.model = AutoModelForSeq2SeqLM.from_pretrained(MODEL, dtype=torch.float32)
        with_fast_matmul(self.model).eval()
        self.device = device

    def tones(
        self, texts: Sequence[str], listener: Listener = ignore, memo: Path | None = None
    ) -> NDArray[np.float64]:
        """From -1 to 1: the chance of the answer "positive" minus that of "negative"."""
        return judged_once(partial(self._read, listener), texts, memo)

    @torch.no_grad()
    def _read(self, listener: Listener, texts: list[str]) -> NDArray[np.float64]:
        # Other programs write <unk> for a rare word.
        plain = cut_texts(self.tokenizer, [t.replace("<unk>", "") for t in texts], _MOST_TOKENS)
        questions = list(map(_QUESTION.format, plain))
        answers = [self.tokenizer.encode(word)[0] for word in _TONES]
        tones = np.empty(len(texts))
        batches = unpadded_batches(self.tokenizer, questions, 512, "calibrated judge", listener)
        with visiting(self.model, self.device):
            for numbers, inputs in batches:
                inputs = inputs.to(self.device)
                start = torch.full_like(inputs[:, :1], self.model.config.decoder_start_token_id)
                output = self.model(input_ids=inputs, decoder_input_ids=start, use_cache=False)
                chances = output.logits[:, 0, answers].double().softmax(dim=-1).cpu().numpy()
                tones[numbers] = chances @ list(_TONES.values())
        return tones


@lru_cache(maxsize=1)
def load_tone_reader(device: str) -> ToneReader:
    return ToneReader(device)
