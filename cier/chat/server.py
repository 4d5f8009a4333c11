"""Many requests to a chat completions server. Each distinct one is paid for once, ever."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cier.chat.client import LlmClient, Reply, Stopped
from cier.chat.settings import LlmSettings
from cier.files import write_json
from cier.progress import Listener, Progress, ignore


@dataclass(frozen=True)
class ChatServer:
    settings: LlmSettings
    cache: Path
    instruction: str
    reply_tokens: int
    role: str = "LLM judge"  # what messages call it

    def cached(self, question: str) -> Reply | None:
        with suppress(FileNotFoundError, ValueError, TypeError):
            return Reply(**json.loads(self._path(question).read_bytes()))
        return None

    def replies(self, questions: Sequence[str]) -> list[Reply]:
        known = {question: self.cached(question) for question in questions}
        asked = self.ask([question for question, reply in known.items() if reply is None])
        return [known[question] or asked[question] for question in questions]

    def ask(self, questions: Sequence[str], listener: Listener = ignore) -> dict[str, Reply]:
        def ask(question: str) -> Reply | None:
            try:
                reply = client.ask(self._request(question))
                # An empty reply that cost nothing is a server's hiccup, and worth asking again.
                if reply.answer != "empty" or reply.input_tokens:
                    write_json(self._path(question), reply._asdict())
            except Stopped:
                return None
            except BaseException:
                client.stop.set()
                raise
            return reply

        replies: dict[str, Reply] = {}
        if not questions:
            return replies
        with (
            closing(LlmClient(self.settings, self.role)) as client,
            ThreadPoolExecutor(self.settings.concurrency) as threads,
        ):
            try:
                listener(Progress("ask", 0, len(questions)))
                futures = {threads.submit(ask, question): question for question in questions}
                for future in as_completed(futures):
                    if reply := future.result():
                        replies[futures[future]] = reply
                        listener(Progress("ask", len(replies), len(questions)))
            finally:
                client.stop.set()  # requests under way are paid for, so they finish and are kept
        return replies

    def _request(self, question: str) -> dict[str, Any]:
        messages = [
            {"role": "system", "content": self.instruction},
            {"role": "user", "content": question},
        ]
        brief = {"temperature": 0, "max_completion_tokens": self.reply_tokens}
        request = {"model": self.settings.model, "messages": messages}
        return request if self.settings.reasoning else request | brief

    def _path(self, question: str) -> Path:
        asked = json.dumps([self.settings.base_url, self._request(question)])
        digest = hashlib.sha256(asked.encode()).hexdigest()
        return self.cache / digest[:2] / f"{digest}.json"
