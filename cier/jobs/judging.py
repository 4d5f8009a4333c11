"""The verdicts and metrics of a job's predictions. A score's key covers the code that this uses."""

from functools import lru_cache
from pathlib import Path

from cier import scoring
from cier.coherence import calibrated
from cier.coherence.verdicts import has_coherence
from cier.data.dataset import Dataset
from cier.data.predictions import VERDICTS, read_predictions
from cier.files import staged
from cier.metrics.invented import Mentions
from cier.progress import Listener
from cier.protocol import Protocol


def judges_of(protocol: Protocol) -> list[str]:
    return [protocol.judge, calibrated.MODEL] if protocol.calibrated_judge else [protocol.judge]


def judge_and_score(
    path: Path,
    out: Path,
    protocol: Protocol,
    dataset: Path | None,
    split: int,
    listener: Listener,
    device: str | None = None,
) -> dict[str, float]:
    """The verdicts are kept in the folder `out`, so that a report need not judge again."""
    judged = predictions = read_predictions(path, also=["item"])
    if dataset and "explanation" in predictions.table:
        judged = scoring.with_mentions(judged, _mentions(dataset, split))
    if has_coherence(predictions.table):
        from cier.coherence.sentiment import load_judge

        judge = load_judge(protocol.judge, device)
        judged = scoring.judged(judged, judge, listener, protocol.calibrated_judge)
    if judged is not predictions:
        with staged(out / VERDICTS) as temporary:
            judged.table.drop(predictions.table.columns).write_parquet(temporary)
    return scoring.score(judged)


@lru_cache(maxsize=1)  # a split's jobs come one after another, and a stored dataset never changes
def _mentions(dataset: Path, split: int) -> Mentions:
    return Mentions(Dataset.open(dataset).part(split, "train"))
