"""The verdicts and metrics of a job's predictions. A score's key covers the code that this uses."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import polars as pl

from cier import scoring
from cier.coherence import calibrated
from cier.coherence.verdicts import has_coherence
from cier.data.dataset import Dataset
from cier.data.predictions import VERDICTS, read_predictions
from cier.files import staged
from cier.jobs.keys import code_key, digest, library_key, pretrained_key
from cier.jobs.rows import part_rows
from cier.metrics import bertscore, further
from cier.metrics.history import BY_HISTORY, by_history
from cier.metrics.invented import Mentions
from cier.progress import Listener
from cier.protocol import Protocol

MEMO = "cache/verdicts"  # in CIER_HOME


def judges_of(protocol: Protocol, metrics: Sequence[str] = ()) -> list[str]:
    """Every pretrained model that scoring loads. `metrics` are those asked for besides."""
    judges = [protocol.judge, protocol.match_encoder]
    if protocol.calibrated_judge:
        judges.append(calibrated.MODEL)
    if bertscore.BERTSCORE.key in metrics:
        judges.append(bertscore.MODEL)
    return judges


def judge_and_score(
    path: Path,
    out: Path,
    *,
    protocol: Protocol,
    metrics: Sequence[str],
    dataset: Path | None,
    split: int,
    device: str,
    listener: Listener,
    memo: Path | None,
) -> dict[str, float]:
    """What a report needs is kept in the folder `out`, so that it need not judge again.

    The judges keep what they say of each text in `memo`, for any job that writes it too.
    """
    predictions = read_predictions(path, with_ids=True)
    # First, since a user's own function is the likeliest to fail.
    if measured := further.measure(predictions, metrics, device, listener):
        further.write_further(measured, out)
    judged = scoring.with_vectors(predictions, protocol.match_encoder, device)
    if dataset and "explanation" in predictions.table:
        judged = scoring.with_mentions(judged, _mentions(dataset, split))
    if has_coherence(predictions.table):
        from cier.coherence.sentiment import load_judge

        judge = load_judge(protocol.judge, device)
        memo = memo and memo / _judges_key(protocol)
        judged = scoring.judged(judged, judge, listener, protocol.calibrated_judge, memo)
    if judged is not predictions:
        with staged(out / VERDICTS) as temporary:
            judged.table.drop(predictions.table.columns).write_parquet(temporary)
    scorer = scoring.Scorer(judged)
    if dataset:
        trained_on = _training_users(dataset, split, protocol)
        with staged(out / BY_HISTORY) as temporary:
            by_history(judged.table["user"], trained_on, scorer.metrics).write_parquet(temporary)
    return scorer.metrics() | {key: each.value for key, each in measured.items()}


def _judges_key(protocol: Protocol) -> str:
    code = code_key("cier.coherence.sentiment", "cier.coherence.calibrated")
    judges = [pretrained_key(name) for name in (protocol.judge, calibrated.MODEL)]
    return digest(code, judges, library_key())


@lru_cache(maxsize=1)  # a split's jobs come one after another, and a stored dataset never changes
def _mentions(dataset: Path, split: int) -> Mentions:
    return Mentions(Dataset.open(dataset).part(split, "train"))


@lru_cache(maxsize=1)
def _training_users(dataset: Path, split: int, protocol: Protocol) -> pl.Series:
    return part_rows(Dataset.open(dataset), split, "train", protocol)["user"]
