"""The writing baselines in their plain form: padded, with logits at every position, and for
the Transformers with no cache. The same modules and weights do the work.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.nn.functional import pad

from cier.backbone.attention import _attend_causally
from cier.backbone.continuation import Forced
from cier.backbone.prompt import NO_TOKEN


class PaddedRows:
    def __init__(self, inputs):
        self.positions = torch.arange(inputs.shape[1], device=inputs.device)[None]

    def attend(self, layer, query, key, value, **options):
        return _attend_causally(query, key, value, **options)


def trimmed(target):
    return target[:, : int((target != NO_TOKEN).sum(1).max())].long()


def teacher_force(network, lead, target):
    target, given = trimmed(target), lead.shape[1]
    real = target != NO_TOKEN
    inputs = torch.cat([lead, network.embed(target[:, :-1].clamp(min=0).to(lead.device))], dim=1)
    hidden = network.forward(inputs, PaddedRows(inputs))
    logits = network.logits(hidden)[:, given - 1 :][real]
    return Forced(
        hidden[:, :given], hidden[:, given - 1 :][real], logits, target[real], real.nonzero()[:, 0]
    )


def recurrent_forward(decoder, hidden, target):
    target = trimmed(target)
    real = target != NO_TOKEN
    tokens = pad(target[:, :-1].clamp(min=0), (1, 0), value=decoder.bos)
    states, _ = decoder.cell(decoder.words(tokens.T.to(decoder.words.weight.device)), hidden)
    return decoder.output(decoder.dropout(states.transpose(0, 1)))[real], target[real]


class Uncached:
    def __init__(self, network, inputs):
        self.network = network
        self.run(inputs)

    def run(self, inputs):
        self.inputs, self.hidden = inputs, self.network.forward(inputs, PaddedRows(inputs))
        self.logits = self.network.logits(self.hidden)[:, -1]

    def step(self, tokens):
        self.run(torch.cat([self.inputs, self.network.embed(tokens[:, None])], dim=1))


def start_writing(network, lead, max_tokens):
    state = Uncached(network, lead)
    return state.hidden, state


def every_step_for_every_row(state, eos, max_tokens):
    columns = [state.logits.argmax(-1)]
    for _ in range(max_tokens - 1):
        state.step(columns[-1])
        columns.append(state.logits.argmax(-1))
    return [
        row[: row.index(eos)] if eos in row else row for row in torch.stack(columns, 1).tolist()
    ]


@contextmanager
def plainly():
    replacements = {
        "cier.layers.recurrent.RecurrentDecoder.forward": recurrent_forward,
        "cier.models.base.greedy_decode": every_step_for_every_row,
    }
    for model in ("peter", "pepler"):
        replacements[f"cier.models.{model}.teacher_force"] = teacher_force
        replacements[f"cier.models.{model}.start_writing"] = start_writing
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(patch(name, replacement))
        yield
