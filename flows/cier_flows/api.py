"""`cier.benchmark` and what it returns, for scripts and notebooks."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from cier import user_code
from cier.errors import UserError
from cier_flows.cli.options import Llm, Training
from cier_flows.cli.training import run_benchmark, run_flow
from cier_flows.home import home, switch_off_telemetry

if TYPE_CHECKING:
    import polars as pl

    from cier.report.build import Report

_FRAME = '<iframe sandbox srcdoc="{}" style="width: 100%; height: 40em; border: 0"></iframe>'


@dataclass(frozen=True, repr=False)
class Benchmark:
    """A finished run. In a notebook it shows as its report."""

    run_id: str
    report: Report
    # What was added to that run's rows, each with its name.
    added: tuple[tuple[str, Any], ...] = ()
    metrics: tuple[str, ...] = ()

    @property
    def results(self) -> pl.DataFrame:
        """A row for each job, the floors' too."""
        return next(self.report.frames())[1]

    @property
    def folder(self) -> Path:
        """It holds report.html, results.tex, results.md and every table as CSV."""
        return home("reports", self.report.run_id)

    def add(self, name: str, predictions: Any) -> Benchmark:
        """With a further row, from anyone's predictions: a table or a file."""
        from cier.data.frames import as_polars

        added, files = (*self.added, (name, predictions)), []
        with TemporaryDirectory() as scratch:
            for number, (own, given) in enumerate(added):
                if not isinstance(path := given, str | Path):
                    as_polars(given).write_parquet(
                        path := Path(scratch, f"table-{number + 1}.parquet")
                    )
                files.append(f"{own}={path}")
            report = run_flow("report", runs=[self.run_id], add=files, metrics=list(self.metrics))
        return Benchmark(self.run_id, report, added, self.metrics)

    def __repr__(self) -> str:
        from cier.report.render import preformatted

        return "\n\n".join(preformatted(table, width=100) for table in self.report.summary)

    def _repr_html_(self) -> str:
        from cier.report.build import PAGE

        return _FRAME.format(escape((self.folder / PAGE).read_text(encoding="utf-8")))


def benchmark(
    datasets: str | Path | Sequence[str | Path] = (),
    models: Any = (),
    *,
    preset: Any = "auto",
    splits: int | Sequence[int] = (),
    seed: int | Sequence[int] = 0,
    metrics: Any = (),
    overrides: Mapping[str, Any] | None = None,
    fresh: bool = False,
    dask: str = "",
) -> Benchmark:
    """What `cier benchmark` does. A model may be a class, and a metric a function, in a file."""
    if user_code.being_run:
        raise UserError('Call cier.benchmark under `if __name__ == "__main__":`.')
    switch_off_telemetry()
    from cier.settings.typed import model_list, separated

    names, measures = ([*map(_address, _several(each))] for each in (models, metrics))
    measures = separated(*measures) if measures else []
    training = Training(
        preset=preset,
        set=list((overrides or {}).items()),
        seed=_several(seed),
        fresh=fresh,
        dask=dask,
    )
    report = run_benchmark(
        list(map(str, _several(datasets))),
        model_list(*names) if names else [],
        _several(splits),
        measures,
        training,
        Llm(),
    )
    return Benchmark(report.run_id, report, metrics=tuple(measures))


def _several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | range) else [given]


def _address(given: Any) -> str:
    """Jobs run in processes of their own, which find a user's code by its file."""
    if isinstance(given, str):
        return given
    module = inspect.getmodule(given)
    file, name = getattr(module, "__file__", None), getattr(given, "__name__", "")
    if not (module and file and getattr(module, name, None) is given):
        raise UserError(
            f"{name or given!r} must be defined at the top level of a .py file. In a notebook, "
            "save it with %%writefile mine.py, and import it from there."
        )
    return f"{module.__name__ if module.__package__ else file}:{name}"
