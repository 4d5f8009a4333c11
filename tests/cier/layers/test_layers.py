import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cier.backbone.prompt import NO_TOKEN
from cier.layers.dropout import QuickDropout
from cier.layers.history import History
from cier.layers.retrieval import retrieve
from cier.layers.reviews import TextConvolution
from cier.layers.vocabulary import Vocabulary, training_tokens
from cier.models.base import UNSEEN
from cier.pretrained import load_tokenizer
from tests.support import SMOLLM2

# Every index up to the highest has a row, as in a split's training part.
owner_lists = st.lists(st.integers(0, 3), min_size=1, max_size=20).map(
    lambda owners: torch.tensor(owners).unique(return_inverse=True)[1]
)


@given(owner_lists, st.integers(1, 6))
def test_a_history_is_the_owners_other_rows_in_order(owners, limit):
    everyone = torch.arange(len(owners))
    rows, counts = History(owners).rows(owners, without=everyone, limit=limit)
    assert [each.tolist() for each in rows.split(counts.tolist())] == [
        everyone[(owners == owner) & (everyone != row)][:limit].tolist()
        for row, owner in enumerate(owners)
    ]


def test_a_row_of_unseen_is_in_no_history():
    rows, counts = History(torch.tensor([1, UNSEEN, 0, 1])).rows(torch.tensor([0, 1]))
    assert (rows.tolist(), counts.tolist()) == ([2, 0, 3], [1, 2])


def test_an_unseen_owner_has_a_typical_number_of_anyones_rows():
    rows, counts = History(torch.tensor([0, 0, 1, 1, 2, 2])).rows(torch.tensor([UNSEEN]))
    assert (rows.tolist(), counts.tolist()) == ([0, 3], [2])


@given(st.lists(st.lists(st.integers(0, 9), max_size=6), min_size=1, max_size=5))
def test_the_looked_up_convolution_is_pytorchs(texts):
    torch.manual_seed(0)
    layer = TextConvolution(10, 4, 5)
    tokens = [torch.tensor(text, dtype=torch.long) for text in texts]
    fast = layer(torch.cat(tokens), torch.tensor([len(text) for text in texts]))
    plain = torch.stack(
        [
            layer.filters(layer.words(text).T).relu().amax(1) if len(text) else torch.zeros(5)
            for text in tokens
        ]
    )
    torch.testing.assert_close(fast, plain)
    if any(texts):
        weights = list(layer.parameters())
        torch.testing.assert_close(*(torch.autograd.grad(o.sum(), weights) for o in (fast, plain)))


@given(owner_lists)
def test_retrieval_takes_the_three_nearest_the_mean_of_the_other_rows(owners):
    vectors = torch.randn(len(owners), 6, generator=torch.Generator().manual_seed(0)).double()

    def nearest(rows):
        mean = vectors[rows].mean(0)
        return " ".join(map(str, sorted(sorted(rows, key=lambda row: -vectors[row] @ mean)[:3])))

    rows_of = [(owners == owner).nonzero()[:, 0].tolist() for owner in owners.unique()]
    found = retrieve([str(row) for row in range(len(owners))], vectors, owners)
    assert found.of_owner == [nearest(rows) for rows in rows_of]
    assert found.of_row == [
        nearest([other for other in rows_of[owner] if other != row])
        for row, owner in enumerate(owners)
    ]


def test_a_vocabulary_holds_training_tokens_only():
    tokenizer = load_tokenizer(SMOLLM2)
    vocabulary = Vocabulary(tokenizer, training_tokens(tokenizer, ["the bed", "the pool"], 20))
    assert len(vocabulary) == 4
    encoded = vocabulary.encode(["the odd pool", "all words new here"], max_tokens=4).tolist()
    assert encoded[1] == [Vocabulary.EOS, NO_TOKEN, NO_TOKEN, NO_TOKEN]
    assert encoded[0][2:] == [Vocabulary.EOS, NO_TOKEN]
    assert vocabulary.texts([encoded[0][:2], []]) == ["the pool", ""]


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_quick_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed(share):
    dropout, ones = QuickDropout(share), torch.ones(501, 401)
    torch.manual_seed(0)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean().item() == pytest.approx(share, abs=0.005)
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    assert not first.equal(second)
    torch.manual_seed(0)
    assert dropout(ones).equal(first)
    assert dropout.eval()(ones).equal(ones)
