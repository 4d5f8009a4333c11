"""Explicit, non-negative ALS with regularisation scaled by each row's count: Spark MLlib's model.

A row with n ratings r of the vectors Y solves min ½|Yx - r|² + ½μ|x|² for x ≥ 0, with μ = λn. The
solution is x = max(0, Yᵀa) for n dual numbers a. Most rows have far fewer ratings than the rank, so
Newton's method on a solves n-by-n systems where the usual method solves rank-by-rank ones.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

_NUMBERS_AT_ONCE = 2**21
_MOST_NEWTON_STEPS = 30
_MOST_HALVINGS = 12
_TOLERANCE = 1e-3


class Ratings(NamedTuple):
    users: Tensor
    items: Tensor
    values: Tensor


class Factors(NamedTuple):
    """A user or item without ratings has zeros."""

    users: Tensor
    items: Tensor


class Solver(Protocol):
    def __call__(
        self,
        ratings: Ratings,
        shape: tuple[int, int],
        rank: int,
        regularisation: float,
        iterations: int,
        seed: int,
    ) -> Factors: ...


class _Block(NamedTuple):
    """Rows with about as many ratings, filled up with a zero vector and a zero rating."""

    rows: Tensor
    others: Tensor  # [rows, longest]
    ratings: Tensor  # [rows, longest]
    penalties: Tensor  # [rows, 1]: μ


@torch.inference_mode()
def fit_als(
    ratings: Ratings,
    shape: tuple[int, int],
    rank: int,
    regularisation: float,
    iterations: int,
    seed: int,
) -> Factors:
    # As Spark starts: random directions for the users, and the items first.
    generator = torch.Generator().manual_seed(seed)
    drawn = torch.nn.functional.normalize(torch.randn(shape[0], rank, generator=generator))
    # One more row each, which stays zero.
    users, items = (torch.zeros(count + 1, rank) for count in shape)
    users[ratings.users] = drawn[ratings.users]
    by_item = list(
        _blocks(ratings.items, ratings.users, ratings.values, shape[0], rank, regularisation)
    )
    by_user = list(
        _blocks(ratings.users, ratings.items, ratings.values, shape[1], rank, regularisation)
    )
    for _ in range(iterations):
        for blocks, solved, fixed in ((by_item, items, users), (by_user, users, items)):
            for block in blocks:
                vectors = fixed.index_select(0, block.others.flatten()).view(
                    *block.others.shape, rank
                )
                start = solved.index_select(0, block.rows) if vectors.shape[1] > 1 else None
                solution = solve_rows(vectors, block.ratings, block.penalties, start)
                solved.index_copy_(0, block.rows, solution)
    return Factors(users[:-1], items[:-1])


def _blocks(
    rows: Tensor, others: Tensor, values: Tensor, nobody: int, rank: int, regularisation: float
) -> Iterator[_Block]:
    order = rows.argsort(stable=True)
    others, values = others[order], values[order].float()
    ids, counts = rows[order].unique_consecutive(return_counts=True)
    starts = counts.cumsum(0) - counts
    sizes = (counts.log() / torch.tensor(1.4).log()).ceil()
    for size in sizes.unique():
        alike = (sizes == size).nonzero().squeeze(1)
        columns = torch.arange(int(counts[alike].max()))
        for some in alike.split(max(1, _NUMBERS_AT_ONCE // (len(columns) * rank))):
            real = columns < counts[some, None]
            places = (starts[some, None] + columns).clamp(max=len(values) - 1)
            penalties = regularisation * counts[some, None]
            yield _Block(
                ids[some], others[places].where(real, nobody), values[places] * real, penalties
            )


def solve_rows(vectors: Tensor, ratings: Tensor, penalties: Tensor, start: Tensor | None) -> Tensor:
    """[rows, rank], from Y [rows, n, rank]. `start` guesses which coordinates are above zero."""
    if start is None:
        # One rating, which is positive: the solution lies along the vector's positive part.
        positive = vectors[:, 0].clamp(min=0)
        return positive.mul_(ratings / (positive.square().sum(1, keepdim=True) + penalties))
    solution, rows = torch.empty_like(start), torch.arange(len(start))
    free = (start > 0).float()
    last = None
    for _ in range(_MOST_NEWTON_STEPS):
        dual = _newton_point(vectors, ratings, penalties, free)
        primal = (dual[:, None] @ vectors)[:, 0]
        clipped = primal.clamp(min=0)
        solution.index_copy_(0, rows, clipped)
        error = (clipped - primal * free).abs_().amax(1)
        unsolved = (error > _TOLERANCE * clipped.amax(1)).nonzero().squeeze(1)
        if not len(unsolved):
            break
        if len(unsolved) < len(rows):
            kept = (
                each.index_select(0, unsolved)
                for each in (rows, vectors, ratings, penalties, dual, primal)
            )
            rows, vectors, ratings, penalties, dual, primal = kept
            last = last and (last[0][unsolved], last[1][unsolved])
        last = _descend(last, dual, primal, ratings, penalties) if last else (dual, primal)
        free = (last[1] > 0).float()
    return solution


def _newton_point(vectors: Tensor, ratings: Tensor, penalties: Tensor, free: Tensor) -> Tensor:
    """The dual of the ridge regression on the free coordinates, from the smaller of two systems."""
    masked = vectors * free[:, None]
    if vectors.shape[1] <= vectors.shape[2]:
        return _solve(masked @ vectors.mT, penalties, ratings)
    # In double precision, since the residual is then divided by μ.
    masked = masked.double()
    ridge = _solve(masked.mT @ masked, penalties, (ratings.double()[:, None] @ masked)[:, 0])
    return ((ratings - (masked @ ridge[..., None])[..., 0]) / penalties).float()


def _solve(gram: Tensor, penalties: Tensor, target: Tensor) -> Tensor:
    gram.diagonal(dim1=1, dim2=2).add_(penalties)
    solved: Tensor = torch.linalg.solve_ex(gram, target)[0]
    return solved


def _descend(
    last: tuple[Tensor, Tensor], dual: Tensor, primal: Tensor, ratings: Tensor, penalties: Tensor
) -> tuple[Tensor, Tensor]:
    """Halve each step that raises the dual objective, or the free set could cycle."""

    def objective(dual: Tensor, primal: Tensor) -> Tensor:
        return primal.clamp(min=0).square_().sum(1) + ((penalties * dual - 2 * ratings) * dual).sum(
            1
        )

    before = objective(*last)
    for _ in range(_MOST_HALVINGS):
        worse = (objective(dual, primal) > before + 1e-5 * before.abs()).nonzero().squeeze(1)
        if not len(worse):
            break
        for new, old in zip((dual, primal), last, strict=True):
            new[worse] = (new[worse] + old[worse]) / 2
    return dual, primal
