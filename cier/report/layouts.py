"""Which models and metrics each of a study's tables shows."""

from collections.abc import Iterator
from typing import NamedTuple

from cier.coherence.labels import BY_LLM, LLM
from cier.metrics.metric import Metric, Subject
from cier.metrics.rating import RMSE
from cier.models import FLOORS, ablations
from cier.report.studies import Entry, Study

KNOWLEDGE = "Knowledge of the rows"
_SCHEDULES = ("cier-two-stage", "cier-vanilla")


class Layout(NamedTuple):
    number: int
    subject: str
    metrics: list[Metric]
    entries: list[Entry]

    @property
    def rivals(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.competes]

    @property
    def name(self) -> str:
        return f"{self.number}-{self.subject.split()[0].lower()}"


def layouts(study: Study) -> Iterator[Layout]:
    """The tables of metrics that have a row, each with the columns that have a figure."""

    def of(subject: Subject) -> list[Metric]:
        return [metric for metric in study.metrics.values() if metric.subject == subject]

    models = {entry.model for entry in study.entries}
    ablated = models & set(ablations()) - {"cier"}
    coherence = [each for each in of("coherence") if each != BY_LLM or _one_llm_judge(study)]
    for number, subject, metrics, shown in (
        (0, KNOWLEDGE, of("knowledge"), models),
        (2, "Explanations", of("explanations"), models - ablated.difference(_SCHEDULES)),
        (4, "Ratings", of("ratings"), models - ablated),
        (5, "Coherence", coherence, models),
        (6, "Ablations", [RMSE, *of("explanations")], ablated and {"cier", *ablated, *FLOORS}),
        (7, "Chance", of("chance"), models),
        (8, "Further metrics", of("further"), models),
        (10, "Ranking", of("lists"), models - ablated),
    ):
        entries = [entry for entry in study.entries if entry.model in shown]
        if metrics := [each for each in metrics if any(e.values(each.key) for e in entries)]:
            entries = [e for e in entries if any(e.values(each.key) for each in metrics)]
            yield Layout(number, subject, metrics, entries)


def _one_llm_judge(study: Study) -> bool:
    """Whether one judge saw the same rows of every model. If not, only its own table has it."""
    judges: set[str] = set()
    samples: set[tuple[int, int]] = set()
    for table in study.judged.values():
        if LLM in table:
            asked = table.drop_nulls("llm_model")
            judges.update(asked["llm_model"])
            sizes = asked.group_by("split", "seed").len()  # a size decides a sample
            samples.update(sizes.select("split", "len").rows())
    return len(judges) < 2 and len(samples) == len(dict(samples))
