"""Tables with a row for each user or item."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cier.devices import send
from cier.models.base import UNSEEN, Dimensions, Pairs


class IdTable(nn.Embedding):
    def __init__(self, count: int, width: int, spread: float | None = None) -> None:
        super().__init__(count, width)
        if spread is not None:
            nn.init.uniform_(self.weight, -spread, spread)

    def forward(self, idx: Tensor) -> Tensor:
        """`idx` is on the CPU, so that looking for unseen IDs does not wait for the device."""
        device = self.weight.device
        vectors = super().forward(send(idx.clamp(min=0), device))
        unseen = idx == UNSEEN
        if unseen.any():
            # The average user or item: a row that was never trained would be noise.
            vectors = torch.where(send(unseen[:, None], device), self.weight.mean(0), vectors)
        return vectors


class IdStart(NamedTuple):
    """Where the users or the items start, at a backbone's width."""

    origin: Tensor
    vectors: Tensor  # [owners, width], from the origin
    star: Tensor  # what one star of bias adds to a vector


class IdEmbedding(nn.Module):
    """A table of users or items, and its linear map to a backbone's width."""

    star: Tensor  # what one star of bias adds to a row of the table

    def __init__(self, count: int, width: int, backbone_width: int, gain: float) -> None:
        super().__init__()
        self.table = IdTable(count, width)
        self.projection = nn.Linear(width, backbone_width)
        nn.init.xavier_uniform_(self.table.weight, gain=gain)
        nn.init.xavier_uniform_(self.projection.weight)
        self.register_buffer("star", torch.zeros(width), persistent=False)

    @torch.no_grad()
    def start_at(self, start: IdStart) -> None:
        """A table narrower than the backbone keeps the vectors' principal components."""
        origin, vectors, star = start
        backbone_width, width = self.projection.weight.shape
        if width >= backbone_width:
            basis = torch.eye(backbone_width, width)
        else:
            basis = torch.linalg.eigh(vectors.T @ vectors).eigenvectors[:, -width:]
        self.table.weight.copy_(vectors @ basis)
        self.projection.weight.copy_(basis)
        self.projection.bias.copy_(origin)
        self.star = star @ basis

    def forward(self, idx: Tensor, bias_shifts: Tensor | None = None) -> Tensor:
        vectors = self.table(idx)
        if bias_shifts is not None:
            # Added after the map, a shift could be told from the bias, and give a rating away.
            vectors = vectors + send(bias_shifts, vectors.device)[:, None] * self.star
        projected: Tensor = self.projection(vectors)
        return projected


class PairTables(nn.Module):
    def __init__(self, dimensions: Dimensions, width: int, spread: float) -> None:
        super().__init__()
        self.user = IdTable(dimensions.users, width, spread)
        self.item = IdTable(dimensions.items, width, spread)

    def forward(self, pairs: Pairs) -> Tensor:
        """[rows, 2, width]: the user, then the item."""
        return torch.stack([self.user(pairs.user_idx), self.item(pairs.item_idx)], dim=1)
