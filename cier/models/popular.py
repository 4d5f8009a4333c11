"""The floor for lists: the most rated items, the same for everyone."""

from cier.models.base import Recommender


class Popular(Recommender):
    ranks_by_popularity = True
