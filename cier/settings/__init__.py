"""Presets, overrides, and the plan of a benchmark, grid or study."""

from typing import Literal

Preset = Literal["auto", "smoke", "small", "medium", "paper"]
