"""A whole report: its sections, and the folder that holds it in every format."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path

import polars as pl
from jinja2 import Environment, StrictUndefined

from cier.data.sheets import write_sheet
from cier.files import staged
from cier.metrics.catalogue import METRICS, keys_of
from cier.metrics.cost import EPOCHS, TRAINING_SECONDS
from cier.report.about import Origin, about_tables
from cier.report.coherence_tables import BREAKDOWN
from cier.report.examples import Example, examples
from cier.report.grid import grid_tables
from cier.report.latex import Part, latex
from cier.report.layouts import layouts
from cier.report.notes import SMOKE_NOTE
from cier.report.paper_tables import paper_tables, summary_table
from cier.report.render import markdown
from cier.report.results import Result
from cier.report.sentiment_tables import sentiment_studies, sentiment_tables
from cier.report.studies import Study, studies, with_latest_metrics
from cier.report.table import Table

PAGE = "report.html"


@dataclass(frozen=True)
class Section:
    title: str
    tables: list[Table]
    plots: dict[str, str] = field(default_factory=dict)  # SVG, by the name of the table above it
    examples: list[Example] = field(default_factory=list)
    summary: list[Table] = field(default_factory=list)  # shown in place of the tables, if asked for


@dataclass(frozen=True)
class Report:
    results: Sequence[Result]
    sections: list[Section]
    about: list[Table]
    run_id: str = ""  # of the run that made it

    @property
    def brief_tables(self) -> list[Table]:
        return [table for section in self.sections for table in section.tables if table.brief]

    @property
    def summary(self) -> list[Table]:
        return [table for section in self.sections for table in section.summary or section.tables]

    def frames(self) -> Iterator[tuple[str, pl.DataFrame]]:
        """Each job's figures, and then each table, by the name of its file without an ending."""
        rows = [
            {"dataset": each.dataset, "preset": each.parameters.get("preset"), "model": each.model}
            | {"split": each.split, "run_id": each.run_id}
            | {key: each.figures[key] for key in (*METRICS, *each.further) if key in each.figures}
            | {"seed": each.seed}
            for each in self.results
        ]
        if rows:
            yield "results", pl.DataFrame(rows, infer_schema_length=None)
        for number, section in enumerate(self.sections, start=1):
            words = re.findall(r"[A-Za-z0-9]+", section.title.partition(",")[0])
            folder = "-".join([str(number), *words])[:60]
            for table in section.tables:
                yield f"tables/{folder}/{table.name}", table.as_frame()

    def save(self, folder: Path) -> None:
        every_table = [table for section in self.sections for table in section.tables]
        parts = [Part(each.title, t) for each in self.sections for t in each.tables if t.brief]
        texts = {
            PAGE: page([*self.sections, Section("About this report", self.about)]),
            "results.md": markdown([*every_table, *self.about]),
            "results.tex": latex(parts, self.about),
        }
        with staged(folder) as temporary:
            temporary.mkdir()
            for name, text in texts.items():
                (temporary / name).write_text(text, encoding="utf-8")
            for name, frame in self.frames():
                write_sheet(frame, temporary / f"{name}.csv")


def build_report(
    results: Sequence[Result],
    failures: Sequence[tuple[str, str]] = (),
    origins: Sequence[Origin] = (),
    with_plots: bool = True,
) -> Report:
    """`failures` are the names of jobs that did not finish, each with its cause."""
    tested = [result.with_labels() for result in results if result.is_tested]
    sentiment = [result for result in results if result.is_of_study]
    first = list(grid_tables([each for each in results if each.is_candidate]))
    if failures:
        # A traceback ends in its cause.
        rows = [
            [job, why.strip().split("\n")[-1] if '  File "' in why else why]
            for job, why in failures
        ]
        first.insert(0, Table("Jobs that did not finish", ["Job", "Cause"], rows, name="failures"))
    sections = [Section(table.title, [table]) for table in first]
    benchmarks, of_sentiment = studies(tested), sentiment_studies(sentiment)
    sections += [_section(study, with_plots) for study in benchmarks]
    for study in of_sentiment:
        from cier.report.plots import dot_plot

        plotted = [METRICS[key] for key in ("map", "ndcg_at_30", "rmse")]
        plots = {"2-recommenders": dot_plot(study.entries, plotted)}
        sections.append(Section(study.title, _noted(sentiment_tables(study), study), plots))
    about = list(about_tables(origins, [*benchmarks, *of_sentiment]))
    return Report([*with_latest_metrics(tested)[0], *sentiment], sections, about)


def page(sections: Sequence[Section]) -> str:
    """One file, which loads nothing and runs no script."""
    environment = Environment(autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    environment.filters["base64"] = lambda text: b64encode(text.encode()).decode()
    template = files("cier.report").joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(sections=sections)


def _section(study: Study, with_plots: bool) -> Section:
    drawn = examples(study)
    plots = _plots(study) if with_plots else {}
    tables = paper_tables(study, drawn)
    summary = [summary_table(study), *(table for table in tables if table.name == "3-examples")]
    return Section(study.title, _noted(tables, study), plots, drawn, _noted(summary, study))


def _noted(tables: Iterable[Table], study: Study) -> list[Table]:
    """Each table says it, since one may be copied alone."""
    notes = [SMOKE_NOTE] if study.is_smoke else []
    return [t if t.name == "1-data" else replace(t, notes=[*t.notes, *notes]) for t in tables]


def _plots(study: Study) -> dict[str, str]:
    from cier.report.plots import dot_plot, sentiment_plot  # matplotlib is slow to import

    plots = {each.name: dot_plot(each.entries, each.metrics) for each in layouts(study)}
    measured = [entry for entry in study.entries if entry.values(TRAINING_SECONDS.key)]
    costs = [key for key in keys_of("cost") if any(entry.values(key) for entry in measured)]
    plots["cost"] = dot_plot(measured, [METRICS[key] for key in costs if key != EPOCHS.key])
    if by_stars := {model: own for model, own in study.judged.items() if "stars" in own}:
        plots[BREAKDOWN] = sentiment_plot(by_stars)
    return plots
