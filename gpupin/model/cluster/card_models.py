"""Matching a name such as `A100` against a card's model, in gpupin's way and in HAMi's."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from functools import lru_cache

# Drivers differ in whether they give the first two. The others are only in Google Cloud's names.
_SAYS_NOTHING = ("nvidia", "tesla", "mega", "vws", "141gb")
# vGPU names join RTX to the next word, and add letters for the board: RTXA6000-48Q, A100DX-80C.
_WORD_START = "(^|[^a-z0-9]|rtx)"
_WORD_END = "([^a-z0-9]|$|[cdlpx][lmsx]?-[0-9])"
HAMI_PREFIX = "nvidia-"
# A comparison takes a moment, in which no other pod is admitted.
MAX_WORDS_COMPARED, MAX_CHARACTERS_COMPARED = 4, 16


@lru_cache(maxsize=1024)
def is_model(wanted: str, model: str | None) -> bool:
    """By whole words and in any case, so that `a10` is not an A100."""
    return all(re.search(each, model or "", re.ASCII) for each in word_patterns(wanted))


def is_hami_type(wanted: str, model: str) -> bool:
    """By any part of the name under which HAMi registers the card: `NVIDIA-Tesla T4`."""
    return wanted.lower() in HAMI_PREFIX + model.lower()


@lru_cache(maxsize=256)
def word_patterns(wanted: str) -> tuple[str, ...]:
    """The model must match each. Python and CEL read them alike."""
    return tuple(f"(?i){_WORD_START}{_pattern(word)}" for word in _words(wanted))


def lookalikes(model: str, others: Iterable[str]) -> list[str]:
    """Those of the others that this model's name matches too, as `H200` does an `H200 NVL`."""
    return sorted({each for each in others if is_model(model, each) and not is_model(each, model)})


def nearest_models(wanted: str, models: Iterable[str], limit: int) -> list[str]:
    """The most alike first. Compared word by word, since most of a name is usually left out."""
    compared = [word[:MAX_CHARACTERS_COMPARED] for word in _words(wanted)[:MAX_WORDS_COMPARED]]

    def likeness(model: str) -> float:
        return sum(
            max((SequenceMatcher(None, word, each).ratio() for each in _words(model)), default=0)
            for word in compared
        )

    return sorted(sorted(set(models)), key=likeness, reverse=True)[:limit]


def _words(text: str) -> list[str]:
    text = re.sub(r"\b(\d\d+) ?gi?b?\b", r"\1gb", text.lower()).replace("rtx", "rtx ")
    # A single letter belongs to the number beside it: `4090 D`, `A-100`.
    text = re.sub(r"(?<=\d)[ -](?=[a-z]\b)|(?<=\b[a-z])[ -](?=\d)", "", text)
    found = list(dict.fromkeys(re.findall(r"[a-z0-9]+", text)))
    return [word for word in found if word not in _SAYS_NOTHING] or found


def _pattern(word: str) -> str:
    if word in ("rtx", "sxm"):  # the second may have its generation after it
        return word
    if memory := re.fullmatch(r"(\d+)gb", word):
        return f"{memory[1]} ?(gi?b?|[abcq]$)"
    return "[ -]?".join(re.findall(r"[a-z]+|\d+", word)) + _WORD_END
