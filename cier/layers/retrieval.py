"""ERRA's retrieval: the training sentences most typical of a user or an item, as one vector."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cier.backbone.language_model import keep_first_layers
from cier.backbone.matmul import with_fast_matmul
from cier.devices import visiting
from cier.hub import loading
from cier.pretrained import load_tokenizer, unpadded_batches
from cier.progress import Listener, ignore

_RETRIEVED = 3
_MOST_TOKENS = 256
_SCORES_AT_ONCE = 2**24


class SentenceEncoder:
    """Mean pooling and unit length, as the sentence-transformers models were trained."""

    def __init__(self, name: str, layers: int | None, device: str) -> None:
        from transformers import AutoModel

        self.tokenizer = load_tokenizer(name)
        with loading(name):
            config = keep_first_layers(name, layers)
            self.model = AutoModel.from_pretrained(
                name, config=config, dtype=torch.float32, trust_remote_code=False
            )
        with_fast_matmul(self.model).eval()
        self._device = device

    @torch.no_grad()
    def __call__(
        self, texts: Sequence[str], work: str = "encode", listener: Listener = ignore
    ) -> Tensor:
        vectors = torch.empty(len(texts), self.model.config.hidden_size)
        batches = unpadded_batches(self.tokenizer, texts, _MOST_TOKENS, work, listener)
        with visiting(self.model, self._device):
            for numbers, inputs in batches:
                states = self.model(input_ids=inputs.to(self._device)).last_hidden_state
                vectors[numbers] = torch.nn.functional.normalize(states.mean(1), dim=-1).cpu()
        return vectors


class Retrieved(NamedTuple):
    of_owner: list[str]  # for each user or item, from all their rows
    of_row: list[str]  # for each training row, from its owner's other rows


def retrieve(texts: Sequence[str], vectors: Tensor, owners: Tensor) -> Retrieved:
    """The sentences nearest the mean of their owner's, joined in the order of the rows."""
    retrieved = Retrieved([], [""] * len(texts))
    joined: dict[tuple[int, ...], str] = {}  # so that the many repeats share one string

    def join(rows: list[int]) -> str:
        key = tuple(sorted(rows))
        if key not in joined:
            joined[key] = " ".join(texts[row] for row in key)
        return joined[key]

    for rows in owners.argsort(stable=True).split(owners.bincount().tolist()):
        # In double precision, taking a row out of the sum leaves no trace of it in the ranking.
        own = vectors[rows].double()
        total = own.sum(0)
        retrieved.of_owner.append(join(rows[_nearest(own @ total, len(rows))].tolist()))
        for places in torch.arange(len(rows)).split(max(1, _SCORES_AT_ONCE // len(rows))):
            scores = (total - own[places]) @ own.T
            scores[torch.arange(len(places)), places] = -torch.inf
            nearest = rows[_nearest(scores, len(rows) - 1)].tolist()
            for row, others in zip(rows[places].tolist(), nearest, strict=True):
                retrieved.of_row[row] = join(others)
    return retrieved


def _nearest(scores: Tensor, candidates: int) -> Tensor:
    return scores.topk(min(_RETRIEVED, candidates), dim=-1).indices
