"""The words that text metrics count, the same for references and every model."""

import re
from collections.abc import Iterable, Sequence

Sentences = Sequence[Sequence[str]]

_CLITIC = re.compile(r"(?='s|'m|'ve|n't|'re|'d|'ll)")
_MARK = re.compile(r"([,:.;!?()])(?:(?<![()])\1)*")
_SPELLING = {":": ",", ";": "."}


def normalise(text: str) -> list[str]:
    spaced = _MARK.sub(lambda run: f" {_SPELLING.get(run[0][0], run[0][0])} ", text)
    return (_CLITIC.sub(" ", spaced) if "'" in text else spaced).split()


def split_words(texts: Iterable[str], tokenised: bool = False) -> Sentences:
    """Each text's words. Text that is already `tokenised` is only split."""
    return [text.split() if tokenised else normalise(text) for text in texts]
