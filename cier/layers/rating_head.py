"""The sigmoid perceptron from which the generating baselines read a rating."""

from itertools import pairwise

from torch import Tensor, nn

from cier.layers.initial import uniform_linear


class RatingHead(nn.Module):
    def __init__(self, inputs: int, width: int, layers: int, start: float | None = None) -> None:
        """With `start`, every rating begins as that, rather than as noise around zero."""
        super().__init__()
        widths = [inputs, *[width] * layers]
        self.hidden = nn.ModuleList(uniform_linear(*shape) for shape in pairwise(widths))
        self.output = uniform_linear(width, 1)
        self.start = start
        if start is not None:
            nn.init.zeros_(self.output.weight)

    def forward(self, states: Tensor) -> Tensor:
        for layer in self.hidden:
            states = layer(states).sigmoid()
        if self.start is None:
            ratings: Tensor = self.output(states)
        else:
            # Centred, so that a step on the output weights does not shift all ratings at once.
            ratings = self.start + self.output(states - 0.5)
        return ratings.squeeze(-1)
