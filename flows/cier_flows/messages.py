"""What a flow run's log shows. A mistake is one message, in the words of Prefect's form."""

import json
import logging
import re
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from prefect import get_run_logger
from prefect.runtime import deployment

from cier.display import say
from cier.errors import UserError
from cier.settings.typed import stripped

# A command in backquotes, which stays as it is; or an option, perhaps with an example.
_OPTION = re.compile(
    r"`[^`]*`|(?<![\w/-])--([a-z][a-z-]*)(?:[ =]((?:\w+=NAME,?)+|[\d.-]+,[\d.]*\d))?"
)
_RENAMED = {"set": "overrides", "try": "values"}


def announce(message: str, is_error: bool = False) -> None:
    """Say it, and add it to the log of the flow or task that this is called in."""
    get_run_logger().log(logging.ERROR if is_error else logging.INFO, message)
    say(message)


def for_the_form[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """For a flow or task. Its text arguments lose the space and newlines typed around them."""

    @wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> T:
        hide_tracebacks_of_mistakes()
        try:
            return function(*map(stripped, arguments), **stripped(options))
        except UserError as error:
            if deployment.id:
                error.args = (_OPTION.sub(_as_parameter, str(error)),)
            raise

    return wrapper


def _as_parameter(found: re.Match[str]) -> str:
    option, example = found.groups()
    if not option:
        return found[0]
    name = _RENAMED.get(option, option.replace("-", "_"))
    name = re.sub("^llm_(?!judge)", "llm_judge.", name)
    if example and "=" in example:
        example = json.dumps(dict.fromkeys(re.findall(r"(\w+)=", example), "NAME"))
    elif example:
        example = f"[{example}]"
    return f"`{name}` as {example}" if example else f"`{name}`"


@cache
def hide_tracebacks_of_mistakes() -> None:
    """Prefect logs one three times. What stays is the flow's record, as the message alone."""

    def is_wanted(record: logging.LogRecord) -> bool:
        if not (record.exc_info and isinstance(error := record.exc_info[1], UserError)):
            return True
        is_the_flows = str(record.msg).startswith("Encountered exception")
        record.msg, record.args, record.exc_info = str(error), (), None
        return is_the_flows

    for name in ("prefect.engine", "prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(is_wanted)
