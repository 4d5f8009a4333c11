"""Pretrained models as settings, and their tokenizers."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, Field

from cier.hub import loading
from cier.progress import Listener, Progress

if TYPE_CHECKING:
    from torch import Tensor

LOCAL = "local"
# The name of each pretrained model, and its revision if that is pinned.
Parts = list[tuple[str, str | None]]

# Bounds the memory of the tokenizer's per-text results.
_TEXTS_AT_ONCE = 20_000
_TOKENS_AT_ONCE = 2048


def _anchored(name: str) -> str:
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


_ANCHORED = AfterValidator(_anchored)
# A hub name, or a folder, which is made absolute so that a saved model finds it from anywhere.
PretrainedName = Annotated[str, Field(min_length=1), _ANCHORED]


_tokenizers: dict[tuple[str, str | None], Any] = {}


def load_tokenizer(name: str, revision: str | None = None) -> Any:
    from transformers import AutoTokenizer

    if (name, revision) not in _tokenizers:
        with loading(name):
            # A review that spells out a special token, such as `</s>`, stays text.
            tokenizer = AutoTokenizer.from_pretrained(
                name, revision=revision, split_special_tokens=True, trust_remote_code=False
            )
        # Under its commit too, so that it is one object whether or not the revision is spelt out.
        _tokenizers[name, revision] = _tokenizers.setdefault(
            (name, revision or loaded_revision(name)), tokenizer
        )
    return _tokenizers[name, revision]


def loaded_revision(name: str, revision: str | None = None) -> str:
    """The hub commit of a model that has been loaded, or LOCAL for a folder."""
    from huggingface_hub import try_to_load_from_cache

    cached = (
        None if Path(name).is_dir() else try_to_load_from_cache(name, "config.json", None, revision)
    )
    return Path(cached).parent.name if isinstance(cached, str) else LOCAL


def pretrained_parts(settings: BaseModel) -> Parts:
    return [
        (getattr(settings, key), getattr(settings, f"{key}_revision", None))
        for key, field in type(settings).model_fields.items()
        if getattr(settings, key)
        and (_ANCHORED in field.metadata or PretrainedName in get_args(field.annotation))
    ]


def _encodings(tokenizer: Any, texts: Sequence[str], limit: int) -> Iterator[Any]:
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        chunk = list(texts[start : start + _TEXTS_AT_ONCE])
        tokenizer.truncation_side = "right"
        yield from tokenizer(
            chunk,
            add_special_tokens=False,
            truncation=True,
            max_length=limit,
            return_attention_mask=False,
        ).encodings


def first_tokens(tokenizer: Any, texts: Sequence[str], limit: int) -> Iterator[list[int]]:
    """The ids of each text's first `limit` tokens."""
    return (encoding.ids for encoding in _encodings(tokenizer, texts, limit))


def cut_texts(tokenizer: Any, texts: Sequence[str], limit: int) -> list[str]:
    """Each text up to the end of its token number `limit`, otherwise unchanged."""
    return [
        text[: encoding.offsets[limit - 1][1]] if len(encoding) > limit else text
        for text, encoding in zip(texts, _encodings(tokenizer, texts, limit + 1), strict=True)
    ]


def unpadded_batches(
    tokenizer: Any, texts: Sequence[str], limit: int, work: str, listener: Listener
) -> Iterator[tuple[list[int], Tensor]]:
    """An encoder's inputs in batches of equal length, each with the numbers of its texts.

    The listener is told of the `work` done.
    """
    import torch

    done = 0
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        chunk = list(texts[start : start + _TEXTS_AT_ONCE])
        tokens = tokenizer(chunk, truncation=True, max_length=limit)["input_ids"]
        lengths = list(map(len, tokens))
        by_length = sorted(range(len(tokens)), key=lengths.__getitem__)
        for length, group in groupby(by_length, key=lengths.__getitem__):
            for batch in torch.tensor(list(group)).split(max(1, _TOKENS_AT_ONCE // length)):
                yield (batch + start).tolist(), torch.tensor([tokens[n] for n in batch.tolist()])
                done += len(batch)
                listener(Progress(work, done, len(texts)))
