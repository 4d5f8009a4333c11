"""`cier score`: one predictions file, with no run, server or record."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from cier import scoring
from cier.chat.settings import LlmSettings
from cier.coherence.labels import sampled_rows
from cier.coherence.verdicts import has_coherence
from cier.data.predictions import SCORED_COLUMNS, Predictions, read_predictions
from cier.errors import UserError
from cier.files import staged
from cier.metrics import further
from cier.metrics.catalogue import METRICS
from cier.metrics.match import MATCH
from cier.progress import Listener
from cier.protocol import MATCH_ENCODER
from cier.report.coherence_tables import BREAKDOWN, coherence_tables
from cier.report.table import Table


def score_file(
    file: Path,
    *,
    coherence: bool,
    calibrated: bool,
    metrics: Sequence[str],
    llm: LlmSettings,
    llm_replies: Path,
    html: Path | None,
    say: Callable[[str], None],
    listener: Listener,
) -> tuple[dict[str, float], list[Table]]:
    """The metrics and their tables. `llm_replies` is the folder that caches the LLM judge's."""
    if html and (html.suffix.lower() not in (".html", ".htm") or html.is_dir()):
        raise UserError(f"--html would replace {html}. Give a file name that ends in .html.")
    asked = further.checked_names(metrics)
    predictions = read_predictions(file, with_ids=bool(asked))
    if absent := [name for name in SCORED_COLUMNS if name not in predictions.table]:
        say(f"{file.name} has no {', '.join(absent)}: the metrics that need them are left out.")
    if (coherence or llm.enabled) and not has_coherence(predictions.table):
        raise UserError(
            f"Coherence needs explanations and predicted ratings, and {file} lacks one of them. "
            f"Add it, or leave out {'--coherence' if coherence else '--llm-judge'}."
        )
    measured: dict[str, further.Measured] = {}
    if asked:
        predictions, measured = _with_asked(predictions, asked, file, listener)
    if coherence:
        from cier.coherence.sentiment import load_judge

        predictions = scoring.judged(predictions, load_judge(), listener, calibrated)
    if llm.enabled:
        from cier.coherence.llm import LlmJudge, Sample

        table = predictions.table
        sample = Sample(table, sampled_rows(len(table), 1, [1], llm.rows))
        [labels] = LlmJudge(llm, llm_replies).judge([sample], say, listener)
        predictions = replace(predictions, table=table.hstack(labels))
        if unjudged := len(sample.rows) - labels["llm"].count():
            say(f"{unjudged:,} of {len(sample.rows):,} rows got no yes or no, and are unjudged.")
    figures = scoring.score(predictions) | {key: each.value for key, each in measured.items()}
    declared = METRICS | {key: each.metric for key, each in measured.items()}
    rows = [[each.label, f"{figures[key]:.4f}"] for key, each in declared.items() if key in figures]
    title = f"{file.name}, {len(predictions.table):,} rows"
    tables = [Table(title, ["Metric", "Value"], rows)]
    tables += coherence_tables(title, {file.stem: predictions.table}, brief=True)
    if html:
        _write_page(html, file.stem, predictions, tables)
        say(f"Wrote {html}")
    return figures, tables


def _with_asked(
    predictions: Predictions, asked: Sequence[str], file: Path, listener: Listener
) -> tuple[Predictions, dict[str, further.Measured]]:
    """Here a metric that cannot be given is a mistake, since it was asked of this one file."""
    needs = {name: ["explanation", "reference"] for name in asked if ":" not in name}
    device = "cpu"
    if needs:
        from cier.training.runtime import Runtime

        device = Runtime().resolved().device
    needs |= {each.metric.key: each.columns for each in further.own_metrics(asked)}
    for name, columns in needs.items():
        if absent := [column for column in columns if column not in predictions.table]:
            raise UserError(f"{name} needs {' and '.join(absent)}, which {file} lacks.")
    if MATCH.key in asked:
        predictions = scoring.with_vectors(predictions, MATCH_ENCODER, device)
    measured = further.measure(predictions, asked, device, listener, for_tests=False)
    if empty := needs.keys() - measured.keys() - {MATCH.key}:
        raise UserError(f"The metric {min(empty)} gave a number for no row of {file}.")
    return predictions, measured


def _write_page(path: Path, name: str, predictions: Predictions, tables: list[Table]) -> None:
    from cier.report.build import Section, page
    from cier.report.plots import sentiment_plot

    table = predictions.table
    plots = {BREAKDOWN: sentiment_plot({name: table})} if "stars" in table else {}
    with staged(path) as temporary:
        temporary.write_text(page([Section(tables[0].title, tables, plots)]), encoding="utf-8")
