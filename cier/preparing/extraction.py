"""A domain's features, and for each review the sentence that best gives an opinion of one.

The first pass finds the nouns that reviewers judge. The second picks each review's mention. Neither
sees a rating, a user or an item, so a record says nothing about any other record of its item.
"""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import polars as pl

from cier.preparing.words import Tagger, sentences_of
from cier.progress import Listener, Progress, ignore

_TEXTS_AT_ONCE = 5_000
# More texts would find the same features.
_TEXTS_THAT_FIND_FEATURES = 100_000
# A noun that weighs less makes a record only where the review gives an opinion of it.
_ASPECT_WEIGHT = 0.1
_JUDGED_WEIGHT = -0.5  # and one that weighs less still is the name of a thing
# With fewer texts, counts say little about a noun.
_TEXTS_FOR_SURE_WEIGHTS = 2_000

# Aspects of anything that is sold, known even from a few reviews.
_USUAL = """price quality value cost size weight design color colour service durability performance
packaging shipping delivery material construction sound smell taste flavor comfort fit sounds fits
feel feels costs smells tastes looks noise scent texture appearance accuracy speed warranty length
strength""".split()
_PROPERTY = "(bility|ness)$"
# Nouns that are judged, but are no part or property of what is reviewed.
_VAGUE = """thing stuff product item unit purchase buy deal bargain choice option job work way one
time day week month year hour minute lot bit kind type sort rest part piece point reason idea fact
problem issue complaint difference result review star rating opinion experience thought guess people
person guy friend kid child son daughter wife husband family man woman everyone anyone someone
everything anything something nothing none other amazon world life end start place use luck case
addition investment alternative solution replacement upgrade improvement amount number couple pair
set bunch half plus pro con downside drawback advantage question answer news sense fun love need
look help try go bet matter trick buck bang money dollar beginner player user customer fan condition
shape order purpose brand company model version level top bottom side front back middle future past
moment course line market box home house right thanks combination name note spot concept test care
portion duty variety ability term date business possibility habit aspect description have notch
section application venue situation process estate""".split()

_LINKING = ["is", "are", "was", "were", "'s", "seems", "seem", "feels", "feel", "looks", "sounds"]
# "This pedal" is the item, "my guitar" is something else, and "the tone" is an aspect.
_NAMING = ["this", "these"]
_OWNING = ["my", "your", "our", "his", "her", "other", "another"]
_LIKING = ["love", "loved", "like", "liked", "hate", "hated", "enjoy", "enjoyed"]


class _Parsed(NamedTuple):
    texts: pl.DataFrame
    sentences: pl.DataFrame  # `text` numbers a row of `texts`
    nouns: pl.DataFrame  # `sentence` numbers a row of `sentences`
    capitalised: pl.Series  # inside a sentence, as brands are


def extract(
    texts: pl.Series,
    features: pl.Series | None = None,
    whole: bool = False,
    listener: Listener = ignore,
) -> pl.DataFrame:
    """`explanation` and `feature` for each text, or nulls.

    Given `features`, only the sentence is chosen. With `whole`, each text is an explanation
    already, and only its feature is.
    """
    tagger = Tagger()
    asked = pl.DataFrame({"source": texts})
    if features is not None:
        asked = asked.with_columns(given=features)
    # Sorted by hash, so that the sample is spread over the file and ignores the order of its rows.
    distinct = asked.drop_nulls().unique().sort(pl.col("source").hash(), "source")
    if distinct.is_empty():
        return pl.DataFrame(schema={"explanation": pl.String, "feature": pl.String}).clear(
            len(texts)
        )

    def parsed() -> Iterator[_Parsed]:
        for start in range(0, len(distinct), _TEXTS_AT_ONCE):
            listener(Progress("extraction", start, len(distinct)))
            yield _parse(distinct[start : start + _TEXTS_AT_ONCE], tagger)

    batches = parsed()
    if features is not None:
        parts = [_sentences_that_name(batch) for batch in batches]
    else:
        surveyed = list(islice(batches, _TEXTS_THAT_FIND_FEATURES // _TEXTS_AT_ONCE))
        lexicon, few = _lexicon(surveyed), len(distinct) < _TEXTS_FOR_SURE_WEIGHTS
        parts = [_best_mentions(batch, lexicon, whole, few) for batch in chain(surveyed, batches)]
    listener(Progress("extraction", len(distinct), len(distinct)))
    picked = asked.join(pl.concat(parts), on=asked.columns, how="left", maintain_order="left")
    if whole:
        return picked.select(explanation="source", feature=_as_spelt_in(texts, picked["feature"]))
    return picked["explanation", "feature"]


def _parse(texts: pl.DataFrame, tagger: Tagger) -> _Parsed:
    sentences = sentences_of(texts["source"]).rename({"sentence": "explanation"})
    words = tagger.words_of(sentences["explanation"])
    # An explanation gives an opinion, in a whole sentence that fits in 20 tokens.
    length = pl.len().cast(pl.Float64)
    merit = 0.5 * pl.col("opinion").any() - 0.3 * (length < 5) - (length - 20).clip(0) / 20
    merits = words.group_by("sentence").agg(
        has_opinion=pl.col("opinion").any(), merit=merit, length=length
    )
    sentences = sentences.with_row_index("sentence").join(
        merits, "sentence", "left", maintain_order="left"
    )
    capitalised = texts["source"].str.extract_all(r"[a-z] [A-Z][a-z]{2,}").explode().drop_nulls()
    nouns = _in_context(words).filter("noun").drop("tag")
    return _Parsed(texts, sentences, nouns, capitalised.str.slice(2).str.to_lowercase())


def _in_context(words: pl.DataFrame) -> pl.DataFrame:
    """Adds whether each word is a `noun`, `judged`, `described` or `named` where it stands."""
    word, tag, opinion = pl.col("word"), pl.col("tag"), pl.col("opinion")

    def at(offset: int, holds: pl.Expr) -> pl.Expr:
        same_sentence = pl.col("sentence").shift(-offset) == pl.col("sentence")
        return (holds.shift(-offset) & same_sentence).fill_null(False)

    adjective, adverb, is_noun = (tag.str.starts_with(start) for start in ("JJ", "RB", "NN"))
    determined = word.is_in(["the", "its"])
    linked = at(1, word.is_in(_LINKING))
    # The lexicon knows one tag for a word, and "finish" or "feel" is usually a verb.
    verb_as_noun = (tag == "VB") & at(
        -1, word.is_in(["the", "its", "a", *_NAMING, *_OWNING]) | opinion
    )
    noun = (is_noun | verb_as_noun | word.is_in(_USUAL)) & word.str.contains("^[a-z]{3,}$")

    def follows(quality: pl.Expr) -> pl.Expr:
        after_adverbs = at(2, adverb) & (at(3, quality) | (at(3, adverb) & at(4, quality)))
        return linked & (at(2, quality) | after_adverbs)

    def after(article: pl.Expr) -> pl.Expr:
        return at(-1, article) | (at(-2, article) & at(-1, adjective | is_noun))

    # "Guitar stand" is not about guitars, nor "looks like" about looks.
    modifies = at(1, is_noun & ~word.is_in(_LINKING)) | (
        (tag == "NN") & ~word.is_in(_USUAL) & at(1, tag == "VB")
    )
    compares = word.is_in(["looks", "feel"]) & at(1, word.is_in(["like", "that", "as"]))
    liked = at(-2, word.is_in(_LIKING)) & at(-1, determined) & at(-3, word == "i")
    usual_verb = word.is_in(_USUAL) & at(1, opinion)  # "they sound great"
    return words.with_columns(
        noun=noun & ~modifies & ~compares,
        judged=at(-1, opinion) | follows(opinion) | liked | usual_verb,
        described=follows(adjective) & (at(-1, determined) | at(-2, determined)),
        named=after(word.is_in(_NAMING))
        | (at(-1, opinion) & (at(-2, word == "a") & at(-3, word.is_in(_LINKING)))),
        owned=after(word.is_in(_OWNING)),
        determined=after(determined),
    )


def _lexicon(batches: list[_Parsed]) -> pl.DataFrame:
    """Each feature's `word`, and its `weight`: how much more it is an aspect than a name."""
    texts = sum(len(batch.texts) for batch in batches)
    nouns = pl.concat(batch.nouns for batch in batches)
    flags = pl.col("judged", "described", "named", "owned", "determined")
    counts = nouns.group_by("word").agg(flags.sum().cast(pl.Float64), uses=pl.len())
    capitalised = pl.concat(batch.capitalised for batch in batches).rename("word")
    counts = counts.join(capitalised.value_counts(name="capitals"), "word", "left")

    word, uses, opinions = pl.col("word"), pl.col("uses"), pl.col("judged") + pl.col("described")
    vague = _is_vague(word)
    is_name = (pl.col("capitals") > uses / 3).fill_null(False)
    usual = word.is_in(_USUAL) | (word.str.contains(_PROPERTY) & (uses >= 5) & ~vague & ~is_name)
    is_feature = ~vague & ~is_name & (opinions >= max(1, texts**0.5 / 30)) & (opinions >= uses / 25)
    signs = pl.col("determined") + 3 * pl.col("described") + pl.col("judged")
    signs -= 8 * pl.col("named") + 2 * pl.col("owned")
    weight = pl.when(usual).then(1.0).otherwise((signs / (uses + 5)).clip(upper_bound=1))
    return counts.filter(usual | is_feature).select("word", weight=weight)


def _is_vague(word: pl.Expr) -> pl.Expr:
    return word.is_in(_VAGUE) | word.str.strip_suffix("s").is_in(_VAGUE)


def _best_mentions(batch: _Parsed, lexicon: pl.DataFrame, whole: bool, few: bool) -> pl.DataFrame:
    mentions = batch.nouns.join(lexicon, "word", "left", maintain_order="left").join(
        batch.sentences, "sentence", maintain_order="left"
    )
    weight, opinion = pl.col("weight"), pl.col("judged") | pl.col("described")
    # A given explanation is kept even if its only noun is rare.
    if not whole:
        is_aspect = (weight >= _ASPECT_WEIGHT) | ((weight >= _JUDGED_WEIGHT) & opinion)
        if few:
            is_aspect |= (pl.col("has_opinion") | opinion) & ~_is_vague(pl.col("word"))
        mentions = mentions.filter(is_aspect, pl.col("length") > 1)
    score = 2 * weight.fill_null(-5) + 0.7 * opinion - 0.5 * pl.col("named") + pl.col("merit")
    return _first_best(batch, mentions.with_columns(feature="word", score=score))


def _sentences_that_name(batch: _Parsed) -> pl.DataFrame:
    sentences = batch.sentences.with_columns(
        feature=batch.texts["given"].gather(batch.sentences["text"]), score="merit"
    )

    def spaced(name: str) -> pl.Expr:
        return " " + pl.col(name).str.to_lowercase().str.replace_all(r"(\W)", " ${1} ")

    sentence, feature = spaced("explanation") + " ", spaced("feature")
    names = (sentence.str.contains(feature + ending, literal=True) for ending in (" ", "s ", "es "))
    return _first_best(batch, sentences.filter(pl.any_horizontal(names)))


def _first_best(batch: _Parsed, mentions: pl.DataFrame) -> pl.DataFrame:
    ranked = mentions.sort(pl.col("score").round(9), descending=True, maintain_order=True)
    best = ranked.unique("text", keep="first")
    return batch.texts[best["text"]].hstack(best["explanation", "feature"])


def _as_spelt_in(texts: pl.Series, features: pl.Series) -> pl.Series:
    """FMR compares words with their case, and a given explanation keeps its own."""
    table = pl.DataFrame({"text": texts, "feature": features})
    word = pl.col("text").str.extract_all(r"\w+")
    at = word.list.eval(pl.element().str.to_lowercase())
    spelt = table.with_row_index().select("index", "feature", word=word, lower=at)
    spelt = spelt.explode("word", "lower").filter(pl.col("lower") == pl.col("feature"))
    first = spelt.unique("index", keep="first")
    return features.clone().scatter(first["index"], first["word"])
