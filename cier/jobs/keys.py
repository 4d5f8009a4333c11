"""Hashes of what a stage's result depends on. Stages with the same key need run only once."""

import ast
import hashlib
import json
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import cache, lru_cache
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from pydantic import BaseModel

import cier
from cier.pretrained import loaded_revision, pretrained_parts

_SOURCE = Path(cier.__file__).parent
# Messages, files, downloads and lists of names, which can change no result.
_PLUMBING = ("cier", "cier.errors", "cier.files", "cier.hub", "cier.models", "cier.progress")
_MODEL_LIBRARIES = ("peft", "tokenizers", "torch", "transformers")


def digest(*content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def rows_key(rows: pl.DataFrame) -> str:
    chunks = (chunk.write_csv().encode() for chunk in rows.iter_slices(100_000))
    return digest([hashlib.sha256(chunk).hexdigest() for chunk in chunks])


def file_key(path: Path) -> str:
    status = path.stat()
    return _file_key(path, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=1024)
def _file_key(path: Path, size: int, changed_at: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def pretrained_key(name: str, revision: str | None = None) -> object:
    """A hub model's commit, once its configuration has been fetched; or a folder's contents."""
    if not Path(name).is_dir():
        return name, loaded_revision(name, revision)
    return {path.name: file_key(path) for path in Path(name).iterdir() if path.is_file()}


def settings_key(config: BaseModel, exclude: Collection[str] = ()) -> dict[str, Any]:
    """The settings, with each pretrained model as what it is rather than where it is."""
    keys = {name: pretrained_key(name, revision) for name, revision in pretrained_parts(config)}
    return {
        name: keys.get(value, value) if isinstance(value, str) else value
        for name, value in config.model_dump(mode="json", exclude=set(exclude)).items()
    }


@cache
def library_key(names: tuple[str, ...] = _MODEL_LIBRARIES) -> list[str]:
    """Releases, whichever device they were built for."""
    return [version(name).partition("+")[0] for name in names]


def code_key(*modules: str, without: Collection[str] = ()) -> str:
    """Of these modules and all of ours that they import, but for comments and docstrings."""
    skipped = {path for name in (*_PLUMBING, *without) for path in _our_file(name)}
    found: dict[Path, str] = {}
    waiting = [path for module in modules for path in _files_of(module)]
    roots = {path.parent for path in waiting if _SOURCE not in path.parents}
    while waiting:
        if (path := waiting.pop()) not in found and path not in skipped:
            found[path], _, imported = _parsed(path.read_bytes())
            waiting += (file for name in imported for file in _our_file(name))
            if _SOURCE not in path.parents:
                near = product({path.parent, *roots}, imported)
                waiting += (file for folder, name in near for file in _file_in(folder, name))
    return digest(sorted(found.values()))


def functions_key(module: str, *names: str) -> str:
    """Of these functions or methods alone, in a module that also serves other stages."""
    [path] = _our_file(module)
    return digest([_parsed(path.read_bytes()).functions.get(name) for name in names])


def _files_of(module: str) -> Iterable[Path]:
    """A user's package may import its own parts in any way, so all of it counts."""
    package = module.partition(".")[0]
    if package == "cier":
        return _our_file(module)
    folders = getattr(sys.modules[package], "__path__", [])
    files = [path for folder in folders for path in Path(folder).rglob("*.py")]
    return files or [Path(str(sys.modules[package].__file__))]


def _our_file(module: str) -> Iterator[Path]:
    if module.partition(".")[0] == "cier":
        yield from _file_in(_SOURCE.parent, module)


def _file_in(folder: Path, module: str) -> Iterator[Path]:
    path = folder.joinpath(*module.split("."))
    return filter(Path.is_file, (path.with_suffix(".py"), path / "__init__.py"))


class _Code(NamedTuple):
    whole: str  # a hash of what it does
    functions: dict[str, str]  # the same of each, by its name
    imported: list[str]  # every name in its imports that could be a module's


@lru_cache(maxsize=1024)
def _parsed(source: bytes) -> _Code:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # saved in mid-edit
        return _Code(hashlib.sha256(source).hexdigest(), {}, [])
    imported = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            within = [node.module] if node.module else []
            imported += [*within, *(".".join([*within, alias.name]) for alias in node.names)]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    hashes = {function.name: digest(ast.unparse(function)) for function in functions}
    return _Code(digest(ast.unparse(tree)), hashes, imported)
