import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cier.metrics.words import normalise
from cier.preparing.extraction import extract
from cier.preparing.markup import strip_markup


@pytest.mark.parametrize(
    ("marked", "plain"),
    [
        ("Good<br /><br />A 12&#34; <b>top</b> &amp;amp; more", 'Good\nA 12" top & more'),
        ("I <3 it: 2 < 3 and <so true> 4 > 1", "I <3 it: 2 < 3 and <so true> 4 > 1"),
        ("[[VIDEOID:a1]] Like [[ASIN:B01 this one]], **a lot**", "Like this one, a lot"),
        ("See [it](https://a.test/b) or www.a.test.", "See it or ."),
        ('&lt;p&gt;A&nbsp;<a href="x">b</a><script>c()</script>', "A b"),
        ("<br> ", None),
        ("sound&notes, f**k", "sound&notes, f**k"),
    ],
)
def test_markup_goes_and_words_stay(marked, plain):
    assert strip_markup(pl.Series([marked, None])).to_list() == [plain, None]


def test_the_sentence_that_judges_an_aspect_is_picked():
    texts = [
        "We came on Monday with my wife.The lobby was really beautiful! We left early.",
        "This hotel is near Dr. Smith's. I love this hotel. The pool is not very clean...",
        "Five stars",
        None,
        "We had driven for many hours from the north and arrived long after midnight with all of "
        "our bags, but the breakfast was excellent",
    ]
    assert extract(pl.Series(texts)).rows() == [
        ("the lobby was really beautiful", "lobby"),
        ("the pool is not very clean", "pool"),
        (None, None),
        (None, None),
        ("the breakfast was excellent", "breakfast"),
    ]


def test_a_given_explanation_or_feature_is_kept():
    given = pl.Series(["Great Lobby. Really!", "so so"])
    assert extract(given, whole=True).rows() == [(given[0], "Lobby"), (given[1], None)]
    texts = pl.Series(["The spool broke. Our pool (big) was warm."] * 3)
    assert extract(texts, pl.Series(["Pool", "c++", "spool"])).rows() == [
        ("our pool (big) was warm", "Pool"),
        (None, None),
        ("the spool broke", "spool"),
    ]


WORDS = [*"the sound is great price room isn't".split(), *" .!,(\"'-/é\n"]


@settings(max_examples=25)
@given(
    st.lists(st.lists(st.sampled_from(WORDS), max_size=30), min_size=1, max_size=30),
    st.sampled_from([" ", ""]),
)
def test_a_feature_is_a_word_of_its_sentence_as_fmr_counts_words(texts, glue):
    texts = pl.Series(
        [" ".join(glue.join(words[n : n + 2]) for n in range(0, 30, 2)) for words in texts]
    )
    found = extract(texts)
    assert extract(texts.reverse()).equals(found.reverse())
    for text, (sentence, feature) in zip(texts, found.rows(), strict=True):
        if feature:
            assert feature in normalise(sentence)
            assert " ".join(sentence.split()) in " ".join(text.split())
