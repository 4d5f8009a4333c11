"""Recommenders that predict a rating and explain it, and the measures that judge them."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cier.preparing.prepare import export, prepare
    from cier.querying.predictor import load
    from cier.researching import load_split, score

__all__ = ["export", "load", "load_split", "prepare", "score"]
__version__ = "0.2.0.dev0"

_HOMES = {
    "export": "cier.preparing.prepare",
    "prepare": "cier.preparing.prepare",
    "load": "cier.querying.predictor",
    "load_split": "cier.researching",
    "score": "cier.researching",
    "benchmark": "cier_flows.api",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `cier --help` does not wait for PyTorch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'cier' has no attribute '{name}'")
    return resolve_name(f"{_HOMES[name]}:{name}")
