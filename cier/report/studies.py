"""Finished jobs, grouped so that a table holds only what can be compared."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import polars as pl

from cier.coherence.rule import COHERENCE
from cier.metrics.catalogue import METRICS
from cier.metrics.match import VECTORS
from cier.metrics.metric import Metric
from cier.models import model_names
from cier.report.results import SCORING_CONDITIONS, Result


@dataclass(frozen=True, eq=False)
class Entry:
    """A row of the tables: one model with one set of settings, over its splits and seeds."""

    model: str
    label: str
    results: list[Result]  # by split, and then by seed

    @property
    def competes(self) -> bool:
        """Whether it takes part in ranks and tests."""
        return not any(result.may_have_seen_more for result in self.results)

    @property
    def splits(self) -> list[int]:
        return sorted({result.split for result in self.results})

    @property
    def seeds(self) -> list[int]:
        return sorted({result.seed for result in self.results if result.seed is not None})

    def first(self, split: int) -> Result:
        """The job of the lowest seed."""
        return next(result for result in self.results if result.split == split)

    def measuring(self, key: str, split: int | None = None) -> list[Result]:
        """Its jobs that have this figure, on one split or on all."""
        return [r for r in self.results if key in r.figures and split in (None, r.split)]

    def values(self, key: str, split: int | None = None) -> list[float]:
        return [result.figures[key] for result in self.measuring(key, split)]

    def by_seed(self, key: str, split: int) -> dict[int | None, float]:
        return {result.seed: result.figures[key] for result in self.measuring(key, split)}

    def splits_with(self, key: str) -> list[int]:
        return sorted({result.split for result in self.measuring(key)})

    def seeds_with(self, key: str) -> list[int]:
        return sorted({result.seed for result in self.measuring(key) if result.seed is not None})

    def mean(self, key: str) -> float:
        """Each split counts alike, however many seeds it has."""
        return fmean(fmean(self.values(key, split)) for split in self.splits_with(key))


@dataclass(frozen=True, eq=False)
class Study:
    """The entries of one dataset under one protocol."""

    title: str
    entries: list[Entry]
    redefined: frozenset[str] = frozenset()  # users' metrics whose earlier figures are left out

    @property
    def results(self) -> list[Result]:
        return [result for entry in self.entries for result in entry.results]

    @cached_property
    def splits(self) -> list[int]:
        return sorted({result.split for result in self.results})

    @cached_property
    def seeds(self) -> list[int]:
        return sorted({seed for entry in self.entries for seed in entry.seeds})

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """Ours, and the users' own."""
        further = (each for result in self.results for each in result.further.values())
        return METRICS | {each.metric.key: each.metric for each in further}

    @property
    def is_smoke(self) -> bool:
        return any(result.parameters.get("preset") == "smoke" for result in self.results)

    @cached_property
    def judged(self) -> dict[str, pl.DataFrame]:
        """For each entry that rates and explains, all its jobs' rows with their verdicts."""
        unused = pl.exclude("user", "item", "reference", "feature", "^explanation_at_.$", VECTORS)
        return {
            entry.label: pl.concat(
                (
                    result.predictions().table.select(unused, split=result.split, seed=result.seed)
                    for result in entry.results
                ),
                how="diagonal_relaxed",
            )
            for entry in self.entries
            if entry.values(COHERENCE.key)
        }

    def parameter(self, key: str) -> Any:
        return next((each.parameters[key] for each in self.results if key in each.parameters), None)

    def name_of(self, entry: Entry) -> str:
        name = entry.label if entry.competes else f"{entry.label} (not ranked)"
        if entry.splits == self.splits:
            return name
        return f"{name} ({describe_splits(entry.splits)} only)"


def describe_splits(splits: Sequence[int]) -> str:
    return _numbered("split", splits)


def describe_seeds(seeds: Sequence[int]) -> str:
    return _numbered("seed", seeds)


def _numbered(noun: str, numbers: Sequence[int]) -> str:
    return f"{noun}{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"


def studies(results: Iterable[Result]) -> list[Study]:
    """Of two results with the same settings, split and seed, the later one stands."""
    groups: dict[tuple[object, ...], list[Result]] = defaultdict(list)
    for result in results:
        groups[result.comparable_by].append(result)
    found = []
    for own in groups.values():
        namesakes = [
            other[0].conditions for other in groups.values() if other[0].dataset == own[0].dataset
        ]
        apart = _differences(own[0].conditions, namesakes, SCORING_CONDITIONS)
        own, redefined = with_latest_metrics(own)
        title = title_of(own) + (f" ({apart})" if apart else "")
        found.append(Study(title, _entries(own), redefined))
    return found


def with_latest_metrics(results: list[Result]) -> tuple[list[Result], frozenset[str]]:
    """A user's metric is another one after an edit, so its earlier figures are dropped."""
    latest = {key: each.code for result in results for key, each in result.further.items()}
    stale = [{k for k, each in r.further.items() if each.code != latest[k]} for r in results]
    return [
        replace(result, figures={k: v for k, v in result.figures.items() if k not in keys})
        for result, keys in zip(results, stale, strict=True)
    ], frozenset().union(*stale)


def title_of(results: Sequence[Result]) -> str:
    def distinct(key: str) -> list[Any]:
        return list(
            dict.fromkeys(each.parameters[key] for each in results if key in each.parameters)
        )

    title = results[0].dataset
    if any(distinct("synthetic_data")):
        title += " (synthetic data)"
    title += f", preset {' and '.join(distinct('preset'))}"
    if overrides := [each for each in distinct("overrides") if each]:
        which = ", some" if len(distinct("overrides")) > 1 else ""
        title += f"{which} with {'; '.join(overrides)}"
    return title


def _entries(results: Sequence[Result]) -> list[Entry]:
    jobs: dict[tuple[str, str], dict[tuple[int, int], Result]] = defaultdict(dict)
    for result in results:
        namesakes = [other.settings for other in results if other.model == result.model]
        keys = dict.fromkeys(key for other in namesakes for key in other)
        tuned = result.parameters.get("tuned")
        apart = _differences(result.settings, namesakes, keys) or ("tuned" if tuned else "")
        label = result.model + (f" ({apart})" if apart else "")
        jobs[result.model, label][result.split, result.seed or 0] = result
    entries = [Entry(*name, [own[job] for job in sorted(own)]) for name, own in jobs.items()]
    order = {name: number for number, name in enumerate(model_names())}
    return sorted(entries, key=lambda entry: order.get(entry.model, len(order)))


def _differences(
    own: Mapping[str, Any], all_of_them: Sequence[Mapping[str, Any]], keys: Iterable[str]
) -> str:
    differing = [key for key in keys if any(each.get(key) != own.get(key) for each in all_of_them)]
    return ", ".join(f"{key}={own.get(key)}" for key in differing)
