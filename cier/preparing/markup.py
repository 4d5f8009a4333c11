"""A review's words without its markup."""

import html
import re

import polars as pl

_UNSEEN_ELEMENTS = r"(?is)<!--.*?-->|<script\b.*?</script>|<style\b.*?</style>"
_BREAKS = r"(?i)</?(?:br|p|div|li|ul|ol|tr|td|h[1-6])\b[^<>]*>"
_TAGS = (
    r"</?[a-zA-Z][a-zA-Z0-9]*(?:\s+[^<>]*=[^<>]*)?\s*/?>|(?i)\[/?(?:b|i|u|url|quote)(?:=[^\]]*)?\]"
)
# Amazon's [[ASIN:B000 the product's name]] and Markdown's [words](address) keep their words.
_LINKS = r"\[\[(?:ASIN|VIDEOID):\w+\s*([^\]]*)\]\]|\[([^\[\]]*)\]\(https?://[^)]*\)"


def _unescape(text: str) -> str:
    """Only entities that end in a semicolon, or "sound&notes" would hold a "not" sign."""
    return re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)


def unescaped(texts: pl.Series) -> pl.Series:
    escaped = texts.filter(texts.str.contains("&[#a-zA-Z]")).unique()
    # Twice, since shops escape what was escaped already.
    plain = pl.Series([_unescape(_unescape(text)) for text in escaped], dtype=pl.String)
    return texts.replace(escaped, plain)


def strip_markup(texts: pl.Series) -> pl.Series:
    """Paragraphs stay lines. A text with nothing else in it becomes null."""
    return (
        unescaped(texts)
        .str.replace_all(_UNSEEN_ELEMENTS, " ")
        .str.replace_all(_BREAKS, "\n")
        .str.replace_all(_TAGS, "")
        .str.replace_all(_LINKS, "${1}${2}")
        .str.replace_all(r"(?:https?://|www\.)\S*[^\s.,;:!?)]", "")
        .str.replace_all(r"\*\*(\w[^*\n]*)\*\*", "${1}")
        .str.replace_all(r'\\+"', '"')
        .str.replace_all(r"\s*[\r\n]\s*", "\n")
        .str.replace_all(r"[\x00-\x09\x0b-\x1f\xa0 ]{2,}|[\x00-\x09\x0b-\x1f\xa0]", " ")
        .str.strip_chars()
        .replace("", None)
    )
