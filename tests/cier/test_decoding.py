import torch
from hypothesis import given
from hypothesis import strategies as st

from cier.decoding import greedy_decode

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
