"""Writing that leans toward what the user and the item's reviewers have written."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from cier.backbone.prompt import NO_TOKEN
from cier.decoding import DecodingState, Guided
from cier.layers.phrases import followers, has_whole
from cier.layers.vocabulary import Vocabulary

# A phrase counts for little where the backbone already gives its next token this chance.
_LIKELY = 0.02
# The cost of writing the same two tokens in a row again, or of ending as a copy of a sentence.
_ALL_BUT_BARRED = 20.0


@dataclass
class Steered:
    """The decoder's view of log-probabilities that are raised for each row's own tokens."""

    state: DecodingState
    raised: Tensor  # [rows, vocabulary]: a token's gain is spent once it is written
    # Each side's [rows, sentences, tokens], with the weight of its phrases.
    sentences: list[tuple[Tensor, float]]
    personal: Tensor  # those of both sides that must not be written again whole
    # The last two tokens of each longer feature [features, 2], and what it costs each row to
    # write them [rows, features].
    feature_endings: Tensor
    ending_penalties: Tensor
    stems: Tensor  # [vocabulary]: a number that the forms of one word share
    repetition_penalties: Tensor  # [vocabulary]
    length_rewards: Tensor  # [positions]
    phrase_weight: float
    gain_decay: float

    def __post_init__(self) -> None:
        rows, device = len(self.raised), self.raised.device
        self._written = torch.empty(rows, 0, dtype=torch.long, device=device)
        self._origins = torch.arange(rows, device=device)  # each draft's row among the first
        self._steer()

    def step(self, tokens: Tensor) -> None:
        column = tokens[:, None]
        # Each gain that is taken shrinks the others, so that a sentence is not crammed with them.
        left = (-self.gain_decay * self.raised.gather(1, column).clamp(min=0)).exp()
        spent = self.raised.clamp(max=0) - self.repetition_penalties
        unspent = self.raised.minimum(self.raised * left)
        self.raised = spent.where(self.stems == self.stems[column], unspent)
        self._written = torch.cat([self._written, column], dim=1)
        self.state.step(tokens)
        self._steer()

    def keep(self, rows: Tensor) -> None:
        self.state.keep(rows)
        self.raised, self._written = self.raised[rows], self._written[rows]
        self._origins = self._origins[rows]

    def _steer(self) -> None:
        own = self.state.unguided if isinstance(self.state, Guided) else self.state.logits
        self.logits = self.state.logits + self.raised
        written, usual = self._written, own.exp() + _LIKELY
        for sentences, weight in self.sentences:
            shares = followers(sentences[self._origins], written, own.shape[1])
            self.logits += self.phrase_weight * shares.mul_(weight).div_(usual).log1p_()

        last = pad(written, (1, 0), value=NO_TOKEN)[:, -1:]
        self.logits += self.length_rewards[written.shape[1]]
        self.logits.scatter_add_(1, written[:, 1:], -_ALL_BUT_BARRED * (written[:, :-1] == last))
        before, after = self.feature_endings.T
        costs = self.ending_penalties[self._origins] * (before == last)
        self.logits.index_add_(1, after, costs, alpha=-1)
        is_copy = has_whole(self.personal[self._origins], written)
        self.logits[:, Vocabulary.EOS] = own[:, Vocabulary.EOS] - _ALL_BUT_BARRED * is_copy
