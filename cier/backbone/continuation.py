"""A sentence that continues a few given vectors: in one pass to train, step by step to write."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from cier.backbone.attention import CachedRows, PackedRows, Pattern
from cier.backbone.language_model import LanguageModel
from cier.backbone.prompt import NO_TOKEN
from cier.devices import send


class Network(Protocol):
    length_step: int

    def embed(self, tokens: Tensor) -> Tensor: ...

    def forward(self, inputs: Tensor, pattern: Pattern) -> Tensor: ...

    def logits(self, hidden: Tensor) -> Tensor: ...


class Narrowed:
    """A language model that knows only these tokens, by their place. Its logits are normalised."""

    def __init__(self, model: LanguageModel, tokens: Tensor) -> None:
        self._model, self._tokens = model, send(tokens, model.device)
        self._head, self.length_step = model.head_of(self._tokens), model.length_step

    def forward(self, inputs: Tensor, pattern: Pattern) -> Tensor:
        return self._model.forward(inputs, pattern)

    def embed(self, tokens: Tensor) -> Tensor:
        return self._model.embed(self._tokens[tokens])

    def logits(self, hidden: Tensor) -> Tensor:
        return linear(hidden.float(), *self._head).log_softmax(dim=-1)


class Forced(NamedTuple):
    lead: Tensor  # [rows, given, width]: the last layer's states at the given vectors
    states: Tensor  # [tokens, width]: the state that predicts each real token, row after row
    logits: Tensor  # [tokens, vocabulary]
    tokens: Tensor  # [tokens], on the CPU
    rows: Tensor  # [tokens]: each token's row, on the CPU


def teacher_force(network: Network, lead: Tensor, target: Tensor) -> Forced:
    """`lead` [rows, given, width] ends in BOS. `target` is filled up with NO_TOKEN."""
    device, given = lead.device, lead.shape[1]
    is_target = target != NO_TOKEN
    longest = int(is_target.sum(1).max())
    target, is_target = target[:, :longest].long(), is_target[:, :longest]
    inputs = torch.cat([lead, network.embed(send(target[:, :-1].clamp(min=0), device))], dim=1)
    layout = PackedRows(0, pad(is_target, (given - 1, 0), value=True), device, network.length_step)
    hidden = network.forward(layout.pack(inputs)[None], layout)[0]
    states = hidden.index_select(0, send(layout.index[:, given - 1 :][is_target], device))
    return Forced(
        hidden[send(layout.index[:, :given], device)],
        states,
        network.logits(states),
        target[is_target],
        is_target.nonzero()[:, 0],
    )


@dataclass
class Writing:
    """The decoder's view of a network and its cache."""

    network: Network
    cache: CachedRows
    logits: Tensor

    def step(self, tokens: Tensor) -> None:
        self.cache.grow(1)
        hidden = self.network.forward(self.network.embed(tokens[:, None]), self.cache)
        self.logits = self.network.logits(hidden[:, 0])

    def keep(self, rows: Tensor) -> None:
        self.cache.keep(rows)


@torch.no_grad()
def start_writing(network: Network, lead: Tensor, max_tokens: int) -> tuple[Tensor, Writing]:
    """The last layer's states at `lead`, and the state that writes on from it."""
    cache = CachedRows(lead.shape[1] + max_tokens, lead.device)
    cache.grow(lead.shape[1])
    hidden = network.forward(lead, cache)
    return hidden, Writing(network, cache, network.logits(hidden[:, -1]))
