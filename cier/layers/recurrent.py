"""A GRU or LSTM that writes a sentence from a first hidden state."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from cier.backbone.prompt import NO_TOKEN
from cier.devices import send
from cier.layers.initial import uniform_embedding, uniform_linear

# [layers, rows, width]. An LSTM's is that of its outputs and that of its cells.
Hidden = Tensor | tuple[Tensor, Tensor]


class RecurrentDecoder(nn.Module):
    def __init__(self, cell: nn.GRU | nn.LSTM, vocabulary: int, dropout: float) -> None:
        super().__init__()
        self.bos = vocabulary
        self.words = uniform_embedding(vocabulary + 1, cell.input_size)
        self.cell = cell
        self.dropout = nn.Dropout(dropout)
        self.output = uniform_linear(cell.hidden_size, vocabulary)

    def forward(self, hidden: Hidden, target: Tensor) -> tuple[Tensor, Tensor]:
        """The logits at each real token of `target`, and those tokens. No padding is computed."""
        device, real = self.words.weight.device, target != NO_TOKEN
        inputs = self.words(send(pad(target[:, :-1].clamp(min=0), (1, 0), value=self.bos), device))
        packed = pack_padded_sequence(inputs, real.sum(1), batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.cell(packed, hidden)[0], batch_first=True)
        at_targets = send(real[:, : states.shape[1]].flatten().nonzero().squeeze(1), device)
        logits = self.output(self.dropout(states.flatten(0, 1).index_select(0, at_targets)))
        return logits, target[real].long()

    def start(self, hidden: Hidden, rows: int) -> _Writing:
        state = _Writing(self, hidden, torch.empty(0))
        state.step(torch.full((rows,), self.bos, device=self.words.weight.device))
        return state


@dataclass
class _Writing:
    decoder: RecurrentDecoder
    hidden: Hidden
    logits: Tensor

    def step(self, tokens: Tensor) -> None:
        states, self.hidden = self.decoder.cell(self.decoder.words(tokens)[None], self.hidden)
        self.logits = self.decoder.output(states[0])

    def keep(self, rows: Tensor) -> None:
        if isinstance(self.hidden, Tensor):
            self.hidden = self.hidden[:, rows]
        else:
            self.hidden = self.hidden[0][:, rows], self.hidden[1][:, rows]
