"""The command that does what a flow run was asked to, however that was started."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any


def command_line(name: str, arguments: Sequence[str], /, **options: Any) -> str:
    """An empty option is left out, and each of a mapping's items is one use of its option."""
    words = ["cier", name, *arguments]
    for key, value in options.items():
        option = "--" + key.replace("_", "-")
        if isinstance(value, Mapping):
            words += (word for k, v in value.items() for word in (option, f"{k}={_typed(v)}"))
        elif value is True:
            words.append(option)
        elif value is not False and _typed(value):
            words += [option, _typed(value)]
    return shlex.join(words)


def _typed(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
