"""One request to a chat completions server: its retries, its faults and its reply."""

import os
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from threading import Event
from typing import Any, Literal, NamedTuple

import openai

from cier.chat.settings import KEY_VARIABLE, LlmSettings
from cier.errors import UserError

Answer = Literal["yes", "no", "refusal", "empty", "other"]

_ATTEMPTS = 8  # on a server's errors; a rate limit is borne while any thread gets answers
_FIRST_WAIT, _LONGEST_WAIT, _PATIENCE, _TIMEOUT = 1.0, 60.0, 300.0, 600.0  # seconds
_NOT_FOR_REASONING = re.compile(r"temperature|max_(completion_|output_)?tokens", re.IGNORECASE)
_VERDICT = re.compile(r"[\s*_`\"']*(yes|no)[\s*_`\"'.!]*", re.IGNORECASE)
_SPENT = {"insufficient_quota", "billing_not_active", "billing_hard_limit_reached"}
_FILTERED = {"content_filter", "content_policy_violation", "invalid_prompt"}


class Reply(NamedTuple):
    answer: Answer
    input_tokens: int = 0
    output_tokens: int = 0
    served_by: str = ""  # the model's version, as the server names it
    text: str = ""


class Stopped(Exception):
    """Another request has failed, or the user has interrupted."""


def _asked_wait(headers: Mapping[str, str]) -> float:
    """In seconds, from the headers that OpenAI's own client reads, in its order."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0.0, date.timestamp() - time.time())
    return 0.0


class LlmClient:
    def __init__(self, settings: LlmSettings, role: str = "LLM judge") -> None:
        """`role` is what messages call the model."""
        self.settings, self.stop, self._role = settings, Event(), role
        self._key = settings.key()
        self._last_answer = time.monotonic()  # to any thread
        headers: dict[str, Any] = {}
        if not settings.is_the_environments_server:
            lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
            names = [line.partition(":")[0].strip() for line in lines if ":" in line]
            headers = dict.fromkeys([*names, "OpenAI-Organization", "OpenAI-Project"], openai.omit)
            headers["Authorization"] = f"Bearer {self._key or 'none'}"
        # The client's own retries are off: they would also repeat a request whose quota is spent.
        self._client = openai.OpenAI(
            api_key=self._key or "none",
            base_url=settings.base_url,
            timeout=openai.Timeout(_TIMEOUT, connect=10.0),
            max_retries=0,
            default_headers=headers,
        )

    def close(self) -> None:
        self._client.close()

    def ask(self, request: dict[str, Any]) -> Reply:
        faults = lost_connections = 0
        backoff, first_limited = _FIRST_WAIT, 0.0
        while not self.stop.is_set():
            asked, is_limited = 0.0, False
            try:
                return self._read(self._client.chat.completions.create(**request))
            except ValueError:  # not JSON
                return self._read(None)
            except openai.APITimeoutError:
                # Not repeated: the server may still be working on it, and charging for it.
                problem = "did not answer in time"
                break
            except openai.APIConnectionError as error:
                problem = f"does not answer ({error.message})"
                lost_connections += 1
                if lost_connections == 3:
                    break
            except openai.APIStatusError as error:
                problem = f"answered {error.message}"
                if error.code in _FILTERED:
                    self._last_answer = time.monotonic()
                    return Reply("refusal")
                if {error.code, str(error.type)} & _SPENT or error.status_code == 402:
                    raise self._failure("says that the quota is spent", "Add credit") from None
                if error.status_code not in (408, 409, 429) and error.status_code < 500:
                    raise self._failure(problem, self._fix_for(error)) from None
                asked, is_limited = _asked_wait(error.response.headers), error.status_code == 429
            if is_limited:
                first_limited = first_limited or time.monotonic()
                is_lasting = time.monotonic() - max(first_limited, self._last_answer) > _PATIENCE
            else:
                faults += 1
                is_lasting = faults == _ATTEMPTS
            if is_lasting or asked > _PATIENCE:
                break
            # On top of the server's wait, or threads that were told the same return together.
            self.stop.wait(asked + backoff * random.uniform(0.5, 1))
            backoff = min(2 * backoff, _LONGEST_WAIT)
        else:
            raise Stopped
        raise self._failure(problem, "Check the server, lower --llm-concurrency, or wait")

    def _fix_for(self, error: openai.APIStatusError) -> str:
        is_about_options = error.status_code in (400, 422) and _NOT_FOR_REASONING.search(
            error.message
        )
        if is_about_options and not self.settings.reasoning:
            return "Add --llm-reasoning, which sends no temperature and no limit on the reply"
        fix = "Check the model's name, the address and the key"
        return fix if self.settings.is_the_environments_server else f"{fix} ({KEY_VARIABLE})"

    def _read(self, completion: Any) -> Reply:
        if not hasattr(completion, "choices"):
            raise self._failure("sent no chat completion", "Check that the address ends in /v1")
        self._last_answer = time.monotonic()
        choice = next(iter(completion.choices or []), None)
        message = getattr(choice, "message", None)
        content = getattr(message, "content", None) or ""
        answer: Answer = "other"
        if getattr(message, "refusal", None) or (
            choice and choice.finish_reason == "content_filter"
        ):
            answer = "refusal"
        elif not str(content).strip():
            answer = "empty"
        elif verdict := _VERDICT.fullmatch(str(content)):
            answer = "yes" if verdict[1].lower() == "yes" else "no"
        tokens = (
            getattr(completion.usage, f"{kind}_tokens", 0) for kind in ("prompt", "completion")
        )
        served_by = str(completion.model or "")
        return Reply(answer, next(tokens) or 0, next(tokens) or 0, served_by, str(content))

    def _failure(self, problem: str, fix: str) -> UserError:
        # A server may quote the key in its complaint.
        problem = problem.replace(self._key, "[the key]") if self._key else problem
        return UserError(
            f"The {self._role} at {self.settings.server} {problem[:400]}. {fix}, and run again: "
            "the replies so far are kept."
        )
