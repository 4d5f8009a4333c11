"""One request to a chat completions server: its retries, its faults and its reply."""

import os
import random
import re
from threading import Event
from typing import Any, Literal, NamedTuple

import openai

from cier.coherence.llm_settings import KEY_VARIABLE, LlmSettings
from cier.errors import UserError

Answer = Literal["yes", "no", "refusal", "empty", "other"]

_ATTEMPTS = 8
_FIRST_WAIT, _LONGEST_WAIT, _TIMEOUT = 1.0, 120.0, 600.0  # seconds
_VERDICT = re.compile(r"[\s*_`\"']*(yes|no)[\s*_`\"'.!]*", re.IGNORECASE)
_SPENT = {"insufficient_quota", "billing_not_active", "billing_hard_limit_reached"}
_FILTERED = {"content_filter", "content_policy_violation", "invalid_prompt"}


class Reply(NamedTuple):
    answer: Answer
    input_tokens: int = 0
    output_tokens: int = 0
    served_by: str = ""  # the model's version, as the server names it


class Stopped(Exception):
    """Another request has failed, or the user has interrupted."""


class LlmClient:
    def __init__(self, settings: LlmSettings) -> None:
        self.settings, self.stop = settings, Event()
        self._key = settings.key()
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
        lost_connections = 0
        for attempt in range(_ATTEMPTS):
            if self.stop.is_set():
                raise Stopped
            wait = _FIRST_WAIT * 2**attempt * random.uniform(0.75, 1)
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
                    return Reply("refusal")
                if {error.code, str(error.type)} & _SPENT or error.status_code == 402:
                    raise self._failure("says that the quota is spent", "Add credit") from None
                if error.status_code not in (408, 409, 429) and error.status_code < 500:
                    fix = "Check the model's name, the address and the key"
                    fix += f" ({KEY_VARIABLE})" * (not self.settings.is_the_environments_server)
                    raise self._failure(problem, fix) from None
                asked = error.response.headers.get("retry-after", "")
                wait = float(asked) if re.fullmatch(r"\d+(\.\d+)?", asked) else wait
            if wait > _LONGEST_WAIT or attempt == _ATTEMPTS - 1:
                break
            self.stop.wait(wait)
        raise self._failure(problem, "Check the server, lower --llm-concurrency, or wait")

    def _read(self, completion: Any) -> Reply:
        if not hasattr(completion, "choices"):
            raise self._failure("sent no chat completion", "Check that the address ends in /v1")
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
        return Reply(answer, next(tokens) or 0, next(tokens) or 0, str(completion.model or ""))

    def _failure(self, problem: str, fix: str) -> UserError:
        # A server may quote the key in its complaint.
        problem = problem.replace(self._key, "[the key]") if self._key else problem
        return UserError(
            f"The LLM judge at {self.settings.server} {problem[:400]}. {fix}, and run again: the "
            "verdicts so far are kept."
        )
