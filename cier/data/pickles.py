"""Pickles of plain data, read so that they can run no code."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from cier.errors import UserError
from cier.files import checked


class _PlainDataUnpickler(pickle.Unpickler):
    """A pickle can call only what it looks up here: stand-ins that rebuild NumPy's scalars."""

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "numpy", "dtype":
                return lambda code, *_: _Dtype(code)
            case "numpy.core.multiarray" | "numpy._core.multiarray", "scalar":
                return lambda dtype, content: _Dtype.scalar(dtype, content)
            case "_codecs", "encode":  # how protocols below 3 write bytes
                return lambda text, _: str.encode(text, "latin-1")
            case "__builtin__", "bytes":
                return lambda: b""
        raise pickle.UnpicklingError(f"it refers to the Python object {module}.{name}")


class _Dtype:
    def __init__(self, code: str) -> None:
        if not re.fullmatch(r"[biufU][0-9]{1,7}", code):
            raise pickle.UnpicklingError(f"it holds NumPy values of the type {code}")
        self._code, self._byte_order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._byte_order = ">" if state[1] == ">" else "<"

    def scalar(self, content: bytes) -> Any:
        if not content:
            return ""
        [value] = np.frombuffer(content, self._byte_order + self._code)
        # By its shortest digits, so that a float32's 4.1 is 4.1.
        return float(str(value)) if self._code[0] == "f" else value.item()


def load_plain(path: Path) -> Any:
    with checked(path).open("rb") as file:
        try:
            return _PlainDataUnpickler(file, encoding="utf-8").load()
        except Exception as error:  # the pickle module documents no complete list
            raise UserError(
                f"{path} could not be read as plain data: {error}. Download it again, or save it "
                "with only lists, dicts, tuples, strings and numbers."
            ) from error
