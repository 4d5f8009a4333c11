import torch
from hypothesis import given
from hypothesis import strategies as st

from cier.decoding import Guided, Penalised, greedy_decode

EOS = 0


class Script:
    """Says its sentences, and counts the tokens that it is fed."""

    def __init__(self, sentences):
        self.rows = [[*sentence, EOS] for sentence in sentences]
        self.fed = 0

    @property
    def logits(self):
        return torch.eye(10)[[row[0] for row in self.rows]]

    def step(self, tokens):
        assert tokens.tolist() == [row.pop(0) for row in self.rows]
        self.fed += len(tokens)

    def keep(self, rows):
        self.rows = [self.rows[row] for row in rows]


@given(st.lists(st.lists(st.integers(1, 9), max_size=8), min_size=1), st.integers(1, 8))
def test_rows_keep_their_order_and_finished_ones_cost_nothing(sentences, limit):
    state = Script(sentences)
    assert greedy_decode(state, EOS, limit) == [sentence[:limit] for sentence in sentences]
    assert state.fed == sum(min(len(sentence), limit - 1) for sentence in sentences)


class Constant:
    """Each row has the same logits at every step."""

    def __init__(self, logits):
        self.logits = torch.tensor(logits)

    def step(self, tokens):
        assert len(tokens) == len(self.logits)

    def keep(self, rows):
        self.logits = self.logits[rows]


def test_a_used_token_is_penalised_once_and_in_its_own_row_only():
    rows = [[9.0, 0, 0, 0], [1, 2.5, 2, 0], [1, 0, 5, 4], [1, 0, 0, 2]]
    written = greedy_decode(Penalised(Constant(rows), 2), EOS, 4)
    assert written == [[], [1, 2], [2, 3, 2, 2], [3]]


def test_guidance_moves_each_row_away_from_its_own_other():
    own = [[5.0, 0, 0], [0, 2, 1.5], [0, 2, 1.5]]
    other = [[5.0, 0, 0], [0, 2, 1.0], [0, 2, 1.5]]
    assert greedy_decode(Guided(Constant(own), Constant(other), 2), EOS, 2) == [[], [2, 2], [1, 1]]
