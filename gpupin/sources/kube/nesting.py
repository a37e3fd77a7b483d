"""Decodes JSON that is nested more deeply than Python's decoders can follow.

The API server takes 10,000 levels wherever a field is free-form, such as a ResourceClaim's opaque
parameters. The decoder gives up near 1,000, even in a field that it skips, and would lose the
whole page with it. No field that gpupin reads lies that deep, so what does is left out.
"""

import re
from typing import TypeVar

import msgspec

from gpupin.background import paced
from gpupin.skipped import report_skipped

T = TypeVar("T")

MAX_DEPTH = 100
# A string runs to its closing quote or to the end, so that no byte is scanned twice.
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)


def decode(data: bytes | bytearray | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except RecursionError:
        report_skipped("nesting", "part of an object", f"it is over {MAX_DEPTH} levels deep")
        return msgspec.json.decode(_shallow(bytes(data)), type=kind)


def _shallow(data: bytes) -> bytes:
    """The same JSON, with null for each list or map below MAX_DEPTH."""
    kept, depth, start = bytearray(), 0, 0
    for token in paced(_STRING_OR_BRACKET.finditer(data)):
        first = data[token.start()]
        if first in b"[{":
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept += data[start : token.start()] + b"null"
                start = len(data)
        elif first in b"]}":
            depth -= 1
            if depth == MAX_DEPTH:
                start = token.end()
    return bytes(kept + data[start:])
