"""A function or class of the user's own, named as FILE.py:NAME or MODULE:NAME."""

import sys
import traceback
from hashlib import sha256
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from cier.errors import UserError

# The users' files whose top level is running now.
being_run: list[Path] = []


def anchored(address: str) -> str:
    """With its file's absolute path, so that any process finds it."""
    source, _, name = address.rpartition(":")
    return f"{Path(source).expanduser().resolve()}:{name}" if source.endswith(".py") else address


def load(address: str) -> tuple[Any, str]:
    """The object, and the name of the module that it was taken from."""
    source, _, name = anchored(address).rpartition(":")
    if source.endswith(".py") and not Path(source).is_file():
        raise UserError(f"There is no file {source}.")
    try:
        module = _run_file(Path(source)) if source.endswith(".py") else resolve_name(f"{source}:")
    except Exception as error:
        raise UserError(f"{source} could not be imported: {described(error)}") from error
    if not hasattr(module, name):
        raise UserError(f"{source} has nothing named '{name}'.")
    return getattr(module, name), module.__name__


def described(error: Exception) -> str:
    """On one line, with the place in the user's code that raised it."""
    ours = str(Path(__file__).parent), sys.prefix, sys.base_prefix, "<"
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f" ({f.filename}, line {f.lineno})" for f in frames if not f.filename.startswith(ours)
    ]
    return f"{type(error).__name__}: {error}{''.join(places[-1:])}"


def _run_file(path: Path) -> ModuleType:
    """Named by its contents, so that an edit counts and a file called `json.py` hides nothing."""
    source = path.read_bytes()
    name = f"cier_user_{sha256(bytes(path) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # it may import the files beside it
        spec: Any = spec_from_file_location(name, path)
        module = sys.modules[name] = module_from_spec(spec)
        being_run.append(path)
        try:
            # Not the loader, whose bytecode cache misses an edit within the same second.
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            being_run.remove(path)
    return sys.modules[name]
