"""What a metric gives when the explanations are dealt to the rows at random.

BLEU, ROUGE and FMR reward common words, so one sentence for every row can score well. The lift
over chance is what a model gains by knowing its rows, and is 0 for any such sentence.
"""

import math
from collections.abc import Mapping

import numpy as np

from cier.metrics.features import FMR
from cier.metrics.metric import NEITHER, Metric
from cier.metrics.text import OVERLAPS, Column, TextMatches

_PAIRS = 20_000

CONTROLLED = (FMR, *OVERLAPS)
CHANCE = {
    each.key: Metric(f"{each.key}_chance", f"{each.name} by chance", "chance", NEITHER)
    for each in CONTROLLED
}
LIFT = {
    each.key: Metric(f"{each.key}_lift", f"{each.name} lift", "knowledge", chance=0)
    for each in CONTROLLED
}


def deals(rows: int) -> Column:
    """Whole permutations of the rows, one to a line. Every model of a split gets the same."""
    # RandomState's stream is the one that NumPy never changes.
    return np.argsort(np.random.RandomState(0).random_sample((math.ceil(_PAIRS / rows), rows)))


class DealtMatches:
    """BLEU and ROUGE by chance. Each line of `deals` says whose output each row gets."""

    def __init__(self, matches: TextMatches, deals: Column) -> None:
        self._matches, self._deals = matches, deals
        compared = matches.compare(np.indices(deals.shape)[1].ravel(), deals.ravel())
        self._compared = compared.reshape(-1, *deals.shape)

    def metrics(self, rows: Column) -> dict[str, float]:
        """A row whose output came from outside `rows` gets the one that its giver got.

        New deals for each subset would add a noise that a jackknife takes for the data's.
        """
        is_outside = np.ones(self._deals.shape[1], dtype=bool)
        is_outside[rows] = False
        compared, givers = self._compared[..., rows], self._deals[:, rows]
        deal, place = np.nonzero(is_outside[givers])
        while (moving := is_outside[givers]).any():
            givers = np.where(moving, np.take_along_axis(self._deals, givers, axis=1), givers)
        if len(deal):
            compared[:, deal, place] = self._matches.compare(rows[place], givers[deal, place])
        return self._matches.mean_metrics(compared, rows)


def chance_metrics(own: Mapping[str, float], by_chance: Mapping[str, float]) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for key, value in by_chance.items():
        # Sums in another order would leave a constant output a lift of 1e-15.
        metrics |= {CHANCE[key].key: value, LIFT[key].key: round(own[key] - value, 10) + 0.0}
    return metrics
