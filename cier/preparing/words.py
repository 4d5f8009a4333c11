"""Reviews as sentences, and sentences as tagged words. English only."""

import polars as pl

# Explanations are cut to 20 tokens, so a longer sentence is taken clause by clause.
_LONGEST_SENTENCE_CHARACTERS = 100
_ABBREVIATION = r"(?i)\b(mr|mrs|ms|dr|st|vs|approx|e\.g|i\.e)\."
# Reviews often lack the space after a full stop.
_SENTENCE_END = r"""([.!?]+["')]*)\s+|([a-z0-9)"][.!?]+)([A-Z])|\.{2,}"""
_CLAUSE_END = (
    r"[;:]\s|\s-+\s|--|[\u2013\u2014()]|,\s+((?:and|but|so|which|as|i|it|they|the|this)\s)"
)
_CONJUNCTION = (
    r",\s|\s((?:but|because|although|though|however|while|so|which|and (?:i|it|they|the))\s)"
)
_EDGES = r"""^(?:[\W_]|(?:and|but|so|also|plus|however|which|because)\b)+|[^\w%")]+$"""
# Words are those of `metrics.words`, or FMR could not find a feature in its own sentence.
_CLITIC = "'s|'m|'ve|n't|'re|'d|'ll"
_WORD = r"[^\s,:.;!?()]+|\S"


def sentences_of(texts: pl.Series) -> pl.DataFrame:
    """`text` (its number) and `sentence`, in lower case as in the published datasets."""
    marked = (
        texts.str.replace_all("[\u2018\u2019]", "'")
        .str.replace_all(_ABBREVIATION, "${1}")
        .str.replace_all(_SENTENCE_END, "${1}${2}\n${3}")
        .str.to_lowercase()
    )
    table = pl.DataFrame({"sentence": marked}).with_row_index("text")
    sentence = pl.col("sentence")
    is_long = sentence.str.len_chars() > _LONGEST_SENTENCE_CHARACTERS
    table = table.with_columns(sentence.str.split("\n")).explode("sentence")
    for end in (_CLAUSE_END, _CONJUNCTION):
        cut = pl.when(is_long).then(sentence.str.replace_all(end, "\n${1}")).otherwise(sentence)
        table = table.with_columns(cut.str.split("\n")).explode("sentence")
    return table.with_columns(sentence.str.replace_all(_EDGES, "")).filter(sentence != "")


class Tagger:
    """TextBlob's PatternTagger ignores context, so it is asked about each word once."""

    def __init__(self) -> None:
        from textblob.en import sentiment
        from textblob.en.taggers import PatternTagger

        self._tagger, self._sentiment = PatternTagger(), sentiment
        self._known = pl.DataFrame(
            schema={"word": pl.String, "tag": pl.String, "opinion": pl.Boolean}
        )

    def words_of(self, sentences: pl.Series) -> pl.DataFrame:
        """In order: `sentence` (its number), `word`, its Penn `tag`, and `opinion`, a flag."""
        words = (
            pl.DataFrame({"word": sentences.str.replace_all(_CLITIC, " $0").str.extract_all(_WORD)})
            .with_row_index("sentence")
            .explode("word")
            .drop_nulls()
        )
        new = words.select("word").unique().join(self._known, on="word", how="anti")["word"]
        described = pl.DataFrame(list(map(self._describe, new)), self._known.schema, orient="row")
        self._known = pl.concat([self._known, described])
        return words.join(self._known, on="word", maintain_order="left")

    def _describe(self, word: str) -> tuple[str, str, bool]:
        tagged = self._tagger.tag(word, tokenize=False)
        tag = tagged[0][1] if tagged else ""
        polarity, subjectivity, _ = self._sentiment.get(word, {}).get(None, (0, 0, 0))
        return word, tag, tag.startswith("JJ") and abs(polarity) >= 0.2 and subjectivity >= 0.3
