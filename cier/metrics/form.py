"""Outputs in the form of their references.

The published references have no capitals and no final stop, and a sentence is no worse for being
written properly. Only the references decide, so every model is treated alike.
"""

import polars as pl

_RARE_SHARE = 0.05
_FINAL_STOP = r"[\s.!?]*[.!?]$"


def conformed_outputs(table: pl.DataFrame) -> pl.Series:
    outputs = table["explanation"]
    examples = next((table[name] for name in ("reference", "feature") if name in table), None)
    if examples is not None and _is_rare(examples != examples.str.to_lowercase()):
        outputs = outputs.str.to_lowercase()
    if "reference" in table and _is_rare(table["reference"].str.contains(_FINAL_STOP)):
        outputs = outputs.str.replace(_FINAL_STOP, "")
    return outputs


def _is_rare(marks: pl.Series) -> bool:
    return marks.sum() <= _RARE_SHARE * len(marks)
