"""Matching a name such as `A100` against a card's model."""

import re
from functools import lru_cache


def is_model(wanted: str, model: str | None) -> bool:
    """By whole words and in any case, so that `a10` is not an A100."""
    return words(wanted) <= words(model or "")


@lru_cache(maxsize=256)
def words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z0-9]+", text.lower()))
