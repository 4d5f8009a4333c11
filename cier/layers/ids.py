"""Tables with a row for each user or item."""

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


class PairTables(nn.Module):
    def __init__(self, dimensions: Dimensions, width: int, spread: float) -> None:
        super().__init__()
        self.user = IdTable(dimensions.users, width, spread)
        self.item = IdTable(dimensions.items, width, spread)

    def forward(self, pairs: Pairs) -> Tensor:
        """[rows, 2, width]: the user, then the item."""
        return torch.stack([self.user(pairs.user_idx), self.item(pairs.item_idx)], dim=1)
