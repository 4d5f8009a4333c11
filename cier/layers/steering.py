"""Writing that leans toward what the user and the item's reviewers have written."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cier.backbone.prompt import NO_TOKEN
from cier.decoding import DecodingState, Guided
from cier.layers.phrases import followers

# A phrase counts for little where the backbone already gives its next token this chance.
_LIKELY = 0.02


@dataclass
class Steered:
    """The decoder's view of a state whose logits are raised for each row's own tokens."""

    state: DecodingState
    raised: Tensor  # [rows, vocabulary]: added to each logit; a token's gain is spent once written
    # Each side's [rows, sentences, tokens], with the weight of its phrases.
    sentences: list[tuple[Tensor, float]]
    phrase_weight: float
    plausible_within: float  # of the best logit
    repetition_penalty: float
    eos: int
    ending: Tensor  # [positions]: added to the logit of EOS

    def __post_init__(self) -> None:
        self._steer(torch.full((len(self.raised),), NO_TOKEN, device=self.raised.device))

    def step(self, tokens: Tensor) -> None:
        spent = self.raised.gather(1, tokens[:, None]).clamp(max=0) - self.repetition_penalty
        self.raised.scatter_(1, tokens[:, None], spent)
        self.ending = self.ending[1:]
        self.state.step(tokens)
        self._steer(tokens)

    def keep(self, rows: Tensor) -> None:
        self.state.keep(rows)
        self.raised = self.raised[rows]
        self.sentences = [(own[rows], weight) for own, weight in self.sentences]

    def _steer(self, last: Tensor) -> None:
        own = self.state.unguided if isinstance(self.state, Guided) else self.state.logits.float()
        added = self.raised + (self.state.logits - own)
        if self.phrase_weight:
            usual = own.softmax(dim=1) + _LIKELY
            for sentences, weight in self.sentences:
                shares = followers(sentences, last, own.shape[1])
                added += self.phrase_weight * shares.mul_(weight).div_(usual).log1p_()
        # No gain, nor guidance, may force in a token that the backbone finds out of place.
        is_out_of_place = own < own.amax(dim=1, keepdim=True) - self.plausible_within
        self.logits = own + added.clamp(max=0).where(is_out_of_place, added)
        self.logits[:, self.eos] += self.ending[0]
