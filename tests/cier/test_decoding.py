from itertools import product

import torch
from hypothesis import given
from hypothesis import strategies as st

from cier.decoding import Guided, Penalised, beam_decode, greedy_decode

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


class Chain:
    """Each row has a table of logits [positions, last token, next token]."""

    def __init__(self, tables):
        self.tables, self.last = tables, torch.zeros(len(tables), dtype=torch.long)
        self.fed = 0

    @property
    def logits(self):
        return self.tables[torch.arange(len(self.last)), 0, self.last]

    def step(self, tokens):
        self.tables, self.last = self.tables[:, 1:], tokens
        self.fed += len(tokens)

    def keep(self, rows):
        self.tables = self.tables[rows]


def random_tables(seed, rows, limit, tokens=4):
    shape = rows, limit + 1, tokens, tokens
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@given(st.integers(0, 999), st.integers(1, 4), st.integers(1, 3))
def test_a_beam_that_holds_every_draft_finds_the_best_whole_sentence(seed, rows, limit):
    def score(table, sentence):
        steps = zip([0, *sentence], [*sentence, EOS], strict=True)
        return sum(table[position, *step] for position, step in enumerate(steps))

    tables = random_tables(seed, rows, limit)
    every = [list(each) for n in range(1, limit + 1) for each in product([1, 2, 3], repeat=n)]
    expected = [max(every, key=lambda sentence: score(table, sentence)) for table in tables]
    assert beam_decode(Chain(tables), EOS, limit, width=3**limit) == expected


@given(st.integers(0, 999), st.integers(1, 5), st.floats(0, 3))
def test_a_rows_search_does_not_depend_on_the_others(seed, width, hopeless):
    tables = random_tables(seed, 5, 6) - 1
    alone = [beam_decode(Chain(each[None]), EOS, 6, width, hopeless)[0] for each in tables]
    assert beam_decode(Chain(tables), EOS, 6, width, hopeless) == alone
    assert all(1 <= len(sentence) <= 6 for sentence in alone)


def test_hopeless_drafts_cost_nothing():
    state = Chain(torch.full((1, 21, 4, 4), -1.0))
    assert list(map(len, beam_decode(state, EOS, 20, width=2, hopeless=1.5))) == [1]
    assert state.fed == 2 * 3
