"""Loading by hub name or folder, with failures that name the fix."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from cier.errors import UserError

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


_refusals: list[str] = []  # by a proxy, in this process
_hub_lock = Lock()


@cache
def _replace_hub_client() -> None:
    """The hub and transformers use the cache when offline, but raise when a proxy refuses."""
    from urllib.request import getproxies

    from huggingface_hub import errors, get_session, set_client_factory
    from huggingface_hub.utils import httpx

    class Client(httpx.Client):
        def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
            try:
                return super().send(request, **options)
            except httpx.ProxyError as error:
                proxies = getproxies()
                proxy = proxies.get(request.url.scheme) or proxies.get("all", "")
                address = proxy.rpartition("@")[2].rpartition("://")[2]  # without its password
                refusal = f"The proxy {address} refuses {request.url.host} ({error})"
                _refusals.append(refusal)
                raise errors.OfflineModeIsEnabled(refusal) from error
            except httpx.RemoteProtocolError as error:
                # A proxy may just hang up. Under this name it is retried, then the cache is used.
                raise httpx.ReadError(str(error), request=request) from error

    usual = get_session()
    kept = {key: getattr(usual, key) for key in ("event_hooks", "follow_redirects", "timeout")}
    set_client_factory(partial(Client, **kept))


def _watch_proxy() -> Callable[[], str]:
    """Make a refusing proxy count as no network. The result names the fix, if one refuses from now.

    Refusals are noted apart, since transformers reports a missing file without its cause.
    """
    with _hub_lock:  # replacing the client closes the one that another thread may be using
        _replace_hub_client()
    earlier = len(_refusals)
    return lambda: (
        f"{_refusals[-1]}, so only what is already downloaded can be used. Check HTTPS_PROXY, or "
        "give the folder of a copy."
        if len(_refusals) > earlier
        else ""
    )


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Load quietly: transformers' bars and reports would break up our own progress."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    proxy_fix = _watch_proxy()
    try:
        yield
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        fix = proxy_fix() or (
            "Give a Hugging Face model name or the folder of a saved model. The first use of a "
            "name needs the network, and a gated model needs `hf auth login`."
        )
        raise UserError(f"Could not load '{name}': {reason}\n{fix}") from error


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
        if _ANCHORED in field.metadata
    ]


def fetch_config(name: str, revision: str | None) -> dict[str, Any]:
    """The quickest proof that a model can be had. Without a network, the cache's copy serves."""
    from huggingface_hub import errors, hf_hub_download

    proxy_fix = _watch_proxy()
    try:
        if Path(name).is_dir():
            return dict(json.loads(Path(name, "config.json").read_bytes()))
        return dict(
            json.loads(Path(hf_hub_download(name, "config.json", revision=revision)).read_bytes())
        )
    except (OSError, ValueError) as error:
        fix = "Give a Hugging Face model's name and revision, or the folder of a saved model."
        if isinstance(error, errors.GatedRepoError):
            fix = "It is gated. Accept its terms on Hugging Face, then run `hf auth login`."
        elif isinstance(error, errors.LocalEntryNotFoundError):
            fix = (
                "It is not downloaded yet, and Hugging Face is out of reach or refuses it. Check "
                "the name and the network, or give the folder of a copy."
            )
        raise UserError(f"Could not load '{name}'. {proxy_fix() or fix}") from error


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
    tokenizer: Any, texts: Sequence[str], limit: int
) -> Iterator[tuple[list[int], "Tensor"]]:
    """An encoder's inputs in batches of equal length, each with the numbers of its texts."""
    import torch

    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        chunk = list(texts[start : start + _TEXTS_AT_ONCE])
        tokens = tokenizer(chunk, truncation=True, max_length=limit)["input_ids"]
        lengths = list(map(len, tokens))
        by_length = sorted(range(len(tokens)), key=lengths.__getitem__)
        for length, group in groupby(by_length, key=lengths.__getitem__):
            for batch in torch.tensor(list(group)).split(max(1, _TOKENS_AT_ONCE // length)):
                yield (batch + start).tolist(), torch.tensor([tokens[n] for n in batch.tolist()])
