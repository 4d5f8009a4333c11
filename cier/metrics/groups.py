"""The subsets of rows that a jackknife scores."""

import zlib
from collections.abc import Iterable

import numpy as np

from cier.metrics.text import Column

_USER_GROUPS = 20


def without_each_group(users: Iterable[str]) -> list[Column]:
    """The rows left by each group of users, whose rows are alike. None if there is one group."""
    groups = np.array([zlib.crc32(user.encode()) % _USER_GROUPS for user in users])
    subsets = [np.flatnonzero(groups != group) for group in np.unique(groups)]
    return subsets if len(subsets) > 1 else []
