"""Metrics for a finished job, from its stored predictions and verdicts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cier import scoring
from cier.data.predictions import VERDICTS
from cier.files import link_files, staged
from cier.metrics import further
from cier.metrics.bertscore import BERTSCORE
from cier.metrics.match import MATCH, VECTORS
from cier.progress import Listener
from cier.protocol import MATCH_ENCODER
from cier.report.results import REPORTED, Result


def with_metrics(
    result: Result, names: Sequence[str], folder: Path, device: str, listener: Listener
) -> Result:
    """A copy in `folder`. The job itself stays as it is, and its stored figures stand."""
    for name in REPORTED:
        if (result.folder / name).exists():
            link_files(result.folder / name, folder / name)
    predictions, figures = result.predictions(), dict(result.figures)
    if MATCH.key in names and VECTORS not in predictions.table:
        predictions = scoring.with_vectors(predictions, MATCH_ENCODER, device)
        figures = scoring.score(predictions) | figures
        if VECTORS in predictions.table:
            verdicts = [*result.columns([VERDICTS]), predictions.table[VECTORS]]
            with staged(folder / VERDICTS) as temporary:
                predictions.table.select(verdicts).write_parquet(temporary)
    if BERTSCORE.key in result.further:  # it is slow, and its code is not the user's to change
        names = [name for name in names if name != BERTSCORE.key]
    measured = further.measure(predictions, names, device, listener)
    further.write_further(result.further | measured, folder)
    figures |= {key: each.value for key, each in measured.items()}
    return replace(result, figures=figures, folder=folder)
