"""What every model must do. `cier models NAME --check` holds a user's own to it."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import polars as pl
import torch

from cier.backbone.prompt import NO_TOKEN
from cier.data.dataset import RECORD_COLUMNS, Dataset
from cier.data.predictions import PREDICTIONS, read_predictions
from cier.data.sample import synthetic_sample
from cier.inference import predict
from cier.jobs.job import Job
from cier.metrics.words import normalise
from cier.models import model_class, spelt, variant
from cier.models.base import Writer
from cier.scoring import score
from cier.settings.presets import PROTOCOLS
from cier.training.fitting import examples
from cier.training.runtime import Runtime
from cier.training.saved import TrainedModel
from cier.user_code import described

_FEATURES = ["room", "bed", "staff", "pool"]
# Put over the model's smoke preset, where it has such a setting.
_LEARNING = {
    "epochs": 14,
    "patience": None,
    "batch_size": 32,
    "decay_share": 0.3,
    "optimizer": "adam",
    "learning_rate": 0.02,
    "id_learning_rate": 0.02,
    "rating_learning_rate": 5e-3,
    "setback_decay": 1,
    "rating_weight": 1,
    "start_at_mean": True,
    "rating_layers": 1,
    "dropout": 0.05,
    "backbone_layers": 1,
    "lora_targets": "all_linear",
    "lora_learning_rate": 3e-3,
    "projection_learning_rate": 3e-3,
}
_RELOAD = """import json, sys
from cier.training.runtime import Runtime
from cier.training.saved import TrainedModel
models, ids = json.load(sys.stdin)
cpu = Runtime(device="cpu", precision="fp32")
print(json.dumps([TrainedModel.open(f, cpu, name).predict(*ids) for f, name in models]))
"""

Outputs = tuple[list[float], list[str]]


class Broken(AssertionError):
    """Raised by a check that the model fails, with what it did instead."""


def planted() -> Dataset:
    """The item decides the feature, and together with the user the rating."""
    rows = []
    for user, item in product(range(40), range(8)):
        rating, feature = 1.0 + item % 3 * 1.5 + user % 2, _FEATURES[item % 4]
        sentence = f"{feature} {'okay' if rating < 3 else 'was wonderful'}"
        rows.append((f"u{user}", f"i{item}", rating, sentence, feature))
    records = pl.DataFrame(rows, schema=RECORD_COLUMNS, orient="row")
    return _with_every_input(replace(synthetic_sample(records=len(rows)), records=records))


@dataclass
class Contract:
    name: str
    scratch: Path
    settings: Mapping[str, Any] = field(default_factory=dict)
    device: str = "cpu"

    @property
    def checks(self) -> list[Callable[[], None]]:
        is_writer = issubclass(model_class(self.name), Writer)
        return [
            self.learns_planted_data,
            self.reloads_in_a_new_process,
            self.answers_alike_at_any_batch_size,
            *([self.steps_as_it_is_teacher_forced] if is_writer else []),
            self.ignores_what_test_rows_hold,
            self.answers_for_unseen_ids,
        ]

    @cached_property
    def job(self) -> Job:
        """Trained on the planted data, and asked about its test rows."""
        return self._finished(planted(), "torch")

    def learns_planted_data(self) -> None:
        metrics = score(read_predictions(self.job.folder_of("infer") / PREDICTIONS))
        _require(bool(metrics.keys() & {"rmse", "fmr"}), "It gave neither ratings nor sentences.")
        # The mean rating gives 1.3, and one feature for all rows about 25.
        rmse, fmr = metrics.get("rmse", 0), metrics.get("fmr", 100)
        _require(rmse < 0.7, f"Its RMSE is {rmse:.2f}, and must be under 0.7.")
        _require(fmr > 80, f"Its FMR is {fmr:.0f}, and must be over 80.")

    def reloads_in_a_new_process(self, outputs: Outputs | None = None) -> None:
        """`outputs` are this model's from `reloaded`, if that has served several at once."""
        ratings, texts = (
            c.drop_nulls().to_list() for c in _table(self.job)["predicted_rating", "explanation"]
        )
        _require_alike(outputs or reloaded([self])[0], (ratings, texts), 1e-5)

    def answers_alike_at_any_batch_size(self) -> None:
        rows, outputs = _table(self.job)[:8], []
        pairs = self._trained.ids.pairs([*rows["user"], "new", "u1"], [*rows["item"], "i1", "new"])
        for size in (1, 3, 100):
            with self._changed(inference_batch_size=size):
                outputs.append(predict(self._trained.model, pairs))
            _require_alike(outputs[-1], outputs[0], 1e-4)

    @torch.inference_mode()
    def steps_as_it_is_teacher_forced(self) -> None:
        model: Any = self._trained.model
        rows = examples(planted().part(1, "test")[:6], self._trained.ids)
        # NRT trains on the rating that it predicts, and CIER on the true one.
        fed = model.rate(rows.pairs).clamp(1, 5) if model.takes_rating else None
        encoded = model.encode(rows if fed is None else replace(rows, ratings=fed))
        with _TextLogits() as forced:
            model(model.validation_batch(encoded))
        target = encoded["target" if "target" in encoded else "explanation"].long()
        lengths = (target != NO_TOKEN).sum(1)
        _require(
            len(lengths.unique()) > 1, "Its targets are all of one length, which tests no gap."
        )
        _, state = model.start(rows.pairs, fed)
        stepped = [state.logits]
        for column in target.T[:-1]:
            state.step(column.clamp(min=0).to(self.device))
            stepped.append(state.logits)
        real = torch.stack(stepped, 1)[target != NO_TOKEN]
        torch.testing.assert_close(real, forced.logits, atol=2e-4, rtol=1e-4)

    def ignores_what_test_rows_hold(self) -> None:
        dataset = _with_every_input(synthetic_sample(records=30, users=6, items=6))
        rows = dataset.splits.filter(split=1, part="test")["row"].to_list()
        other = {"rating": 1.5, "explanation": "other words", "feature": "x", "text": "other"}
        altered = dataset.records.with_columns(
            pl.when(pl.int_range(pl.len()).is_in(rows))
            .then(pl.lit(value))
            .otherwise(name)
            .alias(name)
            for name, value in other.items()
        )
        tables = [
            _table(self._finished(data, "deepspeed", epochs=1))
            for data in (dataset, replace(dataset, records=altered))
        ]
        assert set(tables[1]["reference"]) == {other["explanation"]}
        first, second = (table.drop("rating", "reference", "feature") for table in tables)
        _require(first.equals(second), "Two runs differ. Draw at random only from torch's seed.")

    def answers_for_unseen_ids(self) -> None:
        ratings, texts = self._trained.predict(
            ["new", "new", "u0", "new"], ["i0", "i2", "new", "new"]
        )
        # The items' means are 1.5 and 4.5, the user's is 2.3, and that of all rows 2.8.
        if ratings:
            is_sensible = (
                ratings[0] + 1 < ratings[1] and 1.2 < ratings[2] < 3.8 and 2 < ratings[3] < 3.6
            )
            _require(
                is_sensible, f"It rated {ratings}, where about 1.5, 4.5, 2.3 and 2.8 are right."
            )
        if texts:
            named = [next((w for w in normalise(text) if w in _FEATURES), None) for text in texts]
            _require(named[:2] == ["room", "staff"] and all(named), f"It wrote {texts}.")

    @property
    def _trained(self) -> TrainedModel:
        return self.job.trained()

    @contextmanager
    def _changed(self, **settings: Any) -> Iterator[None]:
        model = self._trained.model
        usual, model.config = model.config, model.config.model_copy(update=settings)
        try:
            yield
        finally:
            model.config = usual

    def _finished(self, dataset: Dataset, engine: Any, **changes: Any) -> Job:
        smoke, folder = model_class(self.name).presets["smoke"], Path(mkdtemp(dir=self.scratch))
        wanted = {**_LEARNING, **self.settings, **changes, **variant(self.name).settings}
        dataset.save(folder / "dataset")
        job = Job(
            dataset=folder / "dataset",
            split=1,
            model=self.name,
            config=smoke.model_validate({key: wanted.get(key, own) for key, own in smoke}),
            protocol=PROTOCOLS["small"].model_copy(
                update={"steerability_rows": 4, "ranked_users": 2}
            ),
            runtime=Runtime.model_validate(
                {"engine": engine, "device": self.device, "precision": "fp32"}
            ),
            seed=0,
            folder=folder / "job",
        )
        job.train()
        job.infer()
        shutil.rmtree(job.dataset)  # a saved model must not need it
        return job


def findings(name: str) -> dict[str, str | None]:
    """Each check in words, with what went wrong, if anything did."""
    found: dict[str, str | None] = {}
    with TemporaryDirectory() as scratch:
        for check in Contract(spelt(name), Path(scratch)).checks:
            about = f"It {check.__name__.replace('_', ' ')}"
            try:
                check()
                found[about] = None
            except Exception as error:
                found[about] = str(error) if isinstance(error, Broken) else described(error)
    return found


def reloaded(contracts: Sequence[Contract]) -> list[Outputs]:
    """Each saved model's outputs for the test rows, from one new process."""
    models = [(str(each.job.folder_of("train")), each.name) for each in contracts]
    ids = [column.to_list() for column in _table(contracts[0].job)["user", "item"]]
    done = subprocess.run(
        [sys.executable, "-c", _RELOAD],
        input=json.dumps([models, ids]),
        capture_output=True,
        text=True,
    )
    _require(done.returncode == 0, done.stderr.strip().rpartition("\n")[2])
    return list(json.loads(done.stdout.splitlines()[-1]))


class _TextLogits(torch.overrides.TorchFunctionMode):
    """Catches what a model hands to its text loss."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function is torch.nn.functional.cross_entropy and not arguments[1].is_floating_point():
            self.logits = arguments[0]
        return function(*arguments, **(options or {}))


def _with_every_input(dataset: Dataset) -> Dataset:
    time = pl.from_epoch(1_600_000_000 + 86_400 * pl.int_range(pl.len())).dt.replace_time_zone(
        "UTC"
    )
    records = dataset.records.with_columns(text="we stayed. " + pl.col("explanation"), time=time)
    items = records.select("item", title="Hotel " + pl.col("item")).unique(maintain_order=True)
    return replace(dataset, records=records, items=items)


def _table(job: Job) -> pl.DataFrame:
    return pl.read_parquet(job.folder_of("infer") / PREDICTIONS, glob=False)


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


def _require_alike(ours: Outputs, expected: Outputs, tolerance: float) -> None:
    torch.testing.assert_close(ours[0], expected[0], atol=tolerance, rtol=0)
    for text, other in zip(ours[1], expected[1], strict=True):
        _require(text == other, f"It wrote '{text}', and before that '{other}'.")
