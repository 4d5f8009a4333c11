"""The names that files give to our columns, the likeliest first."""

from cier.data.dataset import FILLED

TITLE = "item_title"
_THINGS = ("product", "business", "movie", "book", "hotel", "restaurant", "app", "game", "recipe")


def _ids(*things: str) -> list[str]:
    return [thing + ending for ending in ("_id", "") for thing in things]


SPELLINGS = {
    "user": [*_ids("user", "reviewer", "customer"), "uid", "author_id", "user_name"],
    # In Amazon 2023, `asin` is a colour or size of the item `parent_asin`.
    "item": ["item_id", "item", "parent_asin", "asin", *_ids(*_THINGS), "iid", "sku"],
    "rating": ["rating", "overall", "stars", "star_rating", "overall_rating", "ratings", "score"],
    "text": ["text", "review_text", "review_body", "review", "body", "content", "comment"],
    "headline": ["headline", "review_headline", "review_title", "summary", "title"],
    "explanation": ["explanation", "sentence"],
    "feature": ["feature", "aspect", "keyword"],
    "time": ["timestamp", "unix_review_time", "review_date", "date", "created_at", "time"],
    TITLE: [
        f"{thing}_{kind}" for kind in ("title", "name") for thing in ("item", "beer", *_THINGS)
    ],
    FILLED: [FILLED],
}
