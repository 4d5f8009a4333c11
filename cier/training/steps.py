"""One batch, cut into a part for each rank and accumulation step, with the whole batch's loss."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple

import torch

from cier.models.base import Loss, Trainable, joint_loss
from cier.training import ranks
from cier.training.engines import Engine

Forward = Callable[[Any], dict[str, Loss]]


class Part(NamedTuple):
    batch: Any
    # ZeRO needs every rank in every pass, so one with no rows runs a row that counts for nothing.
    counts: bool = True

    def losses(self, forward: Forward) -> dict[str, Loss]:
        losses = forward(self.batch)
        if self.counts:
            return losses
        return {name: Loss(loss.total * 0, 0, loss.weight) for name, loss in losses.items()}


def own_parts(batch: Any, rows: int, accumulation: int) -> list[Part]:
    if accumulation * ranks.count() == 1:
        return [Part(batch)]
    own = ranks.share_of(rows)
    pieces = (own[n::accumulation] for n in range(accumulation))
    return [Part(_rows_of(batch, torch.tensor(piece or [0])), bool(piece)) for piece in pieces]


def take_step(
    model: Trainable, engine: Engine, batch: Any, rows: int, accumulation: int = 1
) -> dict[str, Loss]:
    """Update the weights, and give this rank's losses.

    A part is divided by the whole batch's number of tokens: a mean of the parts' means would
    weigh short sentences up.
    """
    parts, sizes, done = own_parts(batch, rows, accumulation), model.loss_sizes(batch), []
    if sizes is None and len(parts) > 1:
        with torch.no_grad():
            sizes = _sizes(added(part.losses(engine) for part in parts))
    for part in parts:
        losses = part.losses(engine)
        sizes = sizes or _sizes(losses)
        whole = {name: loss._replace(size=sizes[name]) for name, loss in losses.items()}
        engine.backward(joint_loss(whole) * ranks.count())  # ZeRO averages over the ranks
        done.append(
            {name: each._replace(total=each.total.detach()) for name, each in losses.items()}
        )
    engine.step()
    return added(done)


def added(parts: Iterable[Mapping[str, Loss]]) -> dict[str, Loss]:
    sums: dict[str, Loss] = {}
    for losses in parts:
        for name, (total, size, weight) in losses.items():
            if name in sums:
                total, size = sums[name].total + total.double(), sums[name].size + size
            sums[name] = Loss(total, size, weight)
    return sums


def of_all_ranks(losses: Mapping[str, Loss]) -> dict[str, Loss]:
    """This waits for the device."""
    own = {name: loss._replace(total=loss.total.double().cpu()) for name, loss in losses.items()}
    return added(ranks.gathered(own))


def _sizes(losses: Mapping[str, Loss]) -> dict[str, int]:
    everyones = ranks.gathered({name: loss.size for name, loss in losses.items()})
    return {name: sum(sizes[name] for sizes in everyones) for name in losses}


def _rows_of(batch: Any, rows: torch.Tensor) -> Any:
    if isinstance(batch, Mapping):
        return {name: _rows_of(column, rows) for name, column in batch.items()}
    if is_dataclass(batch) and not isinstance(batch, type):
        columns = {field.name: getattr(batch, field.name) for field in fields(batch)}
        return replace(batch, **_rows_of(columns, rows))
    return batch[rows]
