"""Other people's text, made safe to put in a message or on a terminal."""

from collections.abc import Collection

MAX_NAMES = 5


def printable(text: str) -> str:
    """Spell out control characters, which could move a cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(text: str, limit: int = 100) -> str:
    return f'"{printable(text[:limit])}{"..." if len(text) > limit else ""}"'


def some_of(names: Collection[str]) -> str:
    rest = len(names) - MAX_NAMES
    return ", ".join(sorted(names)[:MAX_NAMES]) + (f" and {rest} more" if rest > 0 else "")
