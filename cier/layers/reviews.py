"""The training rows' texts, and the convolution with which DeepCoNN and NARRE read them."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from cier.backbone.prompt import NO_TOKEN, encode_targets
from cier.devices import send
from cier.layers.copies import originals
from cier.layers.history import History, spans
from cier.layers.initial import uniform_embedding
from cier.models.base import SIDES, Dimensions, Examples, Tensors
from cier.pretrained import load_tokenizer

# Far above an explanation's length. It bounds what one stray text can cost.
_MOST_TOKENS = 128
_TEXTS_AT_ONCE = 50_000


def survey_reviews(dimensions: Dimensions, training: Examples) -> Tensors:
    """The facts that `Reviews` is made from."""
    tokenizer = load_tokenizer(dimensions.tokenizer, dimensions.tokenizer_revision)
    tokens, lengths = [], []
    for start in range(0, len(training.pairs), _TEXTS_AT_ONCE):
        texts = training.explanations[start : start + _TEXTS_AT_ONCE]
        padded = encode_targets(tokenizer, texts, _MOST_TOKENS)
        real = padded != NO_TOKEN
        tokens.append(padded[real])
        lengths.append(real.sum(1))
    of_user, of_item = originals(training)
    return {
        "tokens": torch.cat(tokens).unique(return_inverse=True)[1].int(),
        "lengths": torch.cat(lengths),
        "user_idx": training.pairs.user_idx,
        "item_idx": training.pairs.item_idx,
        "user_originals": of_user,
        "item_originals": of_item,
    }


def percentile(values: Tensor, share: float) -> int:
    return int(values.kthvalue(max(1, math.ceil(share * len(values)))).values)


class Reviews:
    """Each text ends in EOS, which parts it from the next when they are joined."""

    def __init__(self, facts: Tensors) -> None:
        self.lengths = facts["lengths"]
        self.vocabulary = int(facts["tokens"].max()) + 1
        self.owners = {side: facts[f"{side}_idx"] for side in SIDES}
        self.histories = {  # A model of format 1 has no originals, and counted every row.
            side: History(owners, facts.get(f"{side}_originals"))
            for side, owners in self.owners.items()
        }
        self._tokens = facts["tokens"]
        self._starts = self.lengths.cumsum(0) - self.lengths

    def tokens(self, rows: Tensor, lengths: Tensor) -> Tensor:
        """The first `lengths` tokens of these rows' texts, end to end."""
        span, place = spans(lengths)
        return self._tokens[self._starts[rows][span] + place]


class TextConvolution(nn.Module):
    """Filters three tokens wide, ReLU, and the maximum over time."""

    def __init__(self, vocabulary: int, word_width: int, filters: int) -> None:
        super().__init__()
        self.words = uniform_embedding(vocabulary, word_width)
        self.filters = nn.Conv1d(word_width, filters, kernel_size=3, padding=1)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """[texts, filters] for texts laid end to end; zeros for an empty one.

        A filter is linear in its three words, so each distinct word is multiplied once, and a
        window is a sum of three looked-up rows.
        """
        device = self.words.weight.device
        distinct, slots = tokens.unique(return_inverse=True)
        words = self.words(send(distinct, device))
        products = torch.einsum("dw,fwk->dkf", words, self.filters.weight).flatten(0, 1)
        products = pad(products, (0, 0, 0, 1))  # a last row of zeros, for beyond a text's ends
        span, place = spans(lengths)
        windows = torch.stack([slots.roll(1), slots, slots.roll(-1)], dim=1) * 3 + torch.arange(3)
        windows[place == 0, 0] = len(products) - 1
        windows[place == lengths[span] - 1, 2] = len(products) - 1
        sums = embedding_bag(send(windows, device), products, mode="sum")
        starts = send(lengths.cumsum(0) - lengths, device)
        maxima = embedding_bag(torch.arange(len(sums), device=device), sums, starts, mode="max")
        assert self.filters.bias is not None
        activated = (maxima + self.filters.bias).relu()
        return activated * send(lengths > 0, device)[:, None]
