"""Which language model is asked, where, and with what key."""

import os
from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, ValidationError, field_validator

from cier.config import Config
from cier.errors import UserError

KEY_VARIABLE = "CIER_LLM_API_KEY"
_OPENAI = "https://api.openai.com/v1"


class LlmSettings(Config):
    """A language model's verdicts on coherence. They cost money, and send explanations out."""

    model_config = ConfigDict(str_strip_whitespace=True)

    enabled: bool = Field(default=False, description="Nothing is sent unless this is on.")
    model: str = Field(default="gpt-4o", min_length=1)
    url: str = Field(default="", description="A compatible server's base URL. Empty: OpenAI.")
    rows: int = Field(default=500, ge=1, le=100_000, description="For each model and dataset.")
    concurrency: int = Field(default=8, ge=1, le=64)
    reasoning: bool = Field(default=False, description="Set no temperature and no reply length.")

    @field_validator("url")
    @classmethod
    def checked_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if url and (parts.scheme not in ("http", "https") or not parts.hostname):
            raise ValueError("it must be an address such as http://127.0.0.1:8000/v1")
        if "@" in parts.netloc or parts.query:
            raise ValueError(f"it is logged, so it must hold no secret: put that in {KEY_VARIABLE}")
        return url

    @classmethod
    def from_options(cls, enabled: bool, options: Mapping[str, Any]) -> Self:
        """From the command line's `--llm-` options, each None unless it was given."""
        given = {key: value for key, value in options.items() if value is not None}
        if given and not enabled:
            raise UserError(f"--llm-{min(given)} has no effect without --llm-judge. Add that.")
        try:
            settings = cls(enabled=enabled, **given)
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            raise UserError(f"Invalid --llm-{problem['loc'][0]}: {message}.") from None
        if enabled:
            settings.key()
        return settings

    @property
    def base_url(self) -> str:
        return (self.url or os.environ.get("OPENAI_BASE_URL") or _OPENAI).rstrip("/")

    @property
    def server(self) -> str:
        """Safe to show and to log."""
        return urlsplit(self.base_url).netloc.rpartition("@")[2]

    @property
    def judge(self) -> str:
        """Another server may serve anything under any name, so it is named too."""
        return self.model if self.base_url == _OPENAI else f"{self.model} at {self.server}"

    def as_options(self) -> dict[str, object]:
        """The command line's options that ask for this same judge, if it is enabled."""
        changed = self.model_dump(exclude={"enabled"}, exclude_defaults=True)
        options = {"llm_judge": True} | {f"llm_{key}": value for key, value in changed.items()}
        return options if self.enabled else {}

    @property
    def is_the_environments_server(self) -> bool:
        """Whether this is the server that the OPENAI_ variables were set for."""
        return self.base_url == LlmSettings().base_url

    def key(self) -> str:
        """Neither OpenAI's key nor another server's goes to a server that it was not set for."""
        key = ""
        if self.is_the_environments_server:
            key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not key and self.base_url != _OPENAI:
            key = os.environ.get(KEY_VARIABLE, "").strip()
        if not key and self.base_url == _OPENAI:
            raise UserError(
                f"The LLM judge needs a key for {self.server}. Set OPENAI_API_KEY, or give another "
                "server's address with --llm-url."
            )
        if not (key.isascii() and key.isprintable()):
            raise UserError("The LLM judge's key has a character that no key has. Copy it again.")
        return key
