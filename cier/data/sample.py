"""A synthetic set of hotel reviews with planted tastes and sentiment.

A rating is the user's leniency plus the hotel's quality plus how well the hotel's style suits the
user. The sentence matches the rating, and is mostly about what the hotel is known for.
"""

import random
from typing import NamedTuple

import polars as pl

from cier.data.dataset import PARTS, RECORD_COLUMNS, Dataset, split_part

SAMPLE_NAME = "synthetic-sample"

# For each feature, an opinion for each rating from 1 to 5.
_OPINIONS = {
    "room": ("filthy", "cramped", "adequate", "comfortable", "beautiful"),
    "bed": ("broken", "lumpy", "okay", "comfortable", "heavenly"),
    "staff": ("rude", "slow", "okay", "friendly", "wonderful"),
    "breakfast": ("inedible", "bland", "average", "tasty", "delicious"),
    "pool": ("disgusting", "dirty", "average", "pleasant", "fantastic"),
    "location": ("terrible", "noisy", "acceptable", "convenient", "perfect"),
    "view": ("awful", "dull", "ordinary", "nice", "stunning"),
    "bathroom": ("horrible", "dated", "adequate", "clean", "spotless"),
}
_ENDINGS = (
    ("and ruined our stay", "so never again"),
    ("and let us down", "which was a pity"),
    ("but nothing special", "for the price"),
    ("and we liked it", "which was good"),
    ("and we loved it", "and made our trip"),
)


class _Profile(NamedTuple):
    name: str
    bias: float
    style: int  # -1 or 1
    feature: str


def synthetic_sample(
    records: int = 1500, users: int = 60, items: int = 48, seed: int = 0
) -> Dataset:
    chance = random.Random(seed)
    features = list(_OPINIONS)

    def profiles(kind: str, count: int, spread: float) -> list[_Profile]:
        return [
            _Profile(
                f"{kind}-{number + 1}",
                chance.gauss(0, spread),
                chance.choice((-1, 1)),
                features[number % len(features)],
            )
            for number in range(count)
        ]

    guests, hotels = profiles("guest", users, 0.6), profiles("hotel", items, 1.0)
    rows = []
    for pair in chance.sample(range(users * items), records):
        guest, hotel = guests[pair // items], hotels[pair % items]
        liking = 3.3 + guest.bias + hotel.bias + 0.25 * guest.style * hotel.style
        rating = min(5, max(1, round(chance.gauss(liking, 0.3))))
        feature = hotel.feature if chance.random() < 0.75 else guest.feature
        opinion, ending = _OPINIONS[feature][rating - 1], chance.choice(_ENDINGS[rating - 1])
        sentence = f"the {feature} was {opinion} {ending}"
        rows.append((guest.name, hotel.name, float(rating), sentence, feature))

    parts = []
    bounds = (0, records * 8 // 10, records * 9 // 10, records)
    for split in range(1, 6):
        order = chance.sample(range(records), records)
        for part, start, end in zip(PARTS, bounds, bounds[1:], strict=False):
            parts.append(split_part(split, part, order[start:end]))
    table = pl.DataFrame(rows, schema=RECORD_COLUMNS, orient="row")
    return Dataset(SAMPLE_NAME, table, pl.concat(parts), synthetic=True)
