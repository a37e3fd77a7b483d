"""Device UUIDs, spelled as the driver spells them."""

import re
import sys
from collections.abc import Iterable

from gpupin.errors import GpupinError
from gpupin.text import quoted

SHORT_LENGTH = len("GPU-7dfa7b70")
MAX_CANDIDATES_SHOWN = 5

HEX_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE | re.ASCII)
_DEVICE_UUID = re.compile(rf"(GPU|MIG)-({HEX_UUID.pattern})", re.IGNORECASE | re.ASCII)
_START = re.compile(r"((?:GPU|MIG)-)?([0-9a-f]{8}[0-9a-f-]{0,28})", re.IGNORECASE | re.ASCII)


class UnknownUuidError(GpupinError):
    """No device has this UUID, or one that starts with it."""


def canonical(text: str) -> str | None:
    """`GPU-` or `MIG-` and lower-case hex, or None if the text is no device UUID."""
    match = _DEVICE_UUID.fullmatch(text)
    return _spell(match) if match else None


def short(uuid: str) -> str:
    """For narrow columns. Commands take this form, but pods do not: NVIDIA's runtime rejects it."""
    return uuid[:SHORT_LENGTH]


def resolve(text: str, known: Iterable[str]) -> str:
    """The one known UUID that the text is, or is the start of, in any case.

    It takes the eight digits of the short form or more, so that a slip cannot name a device.
    """
    start = _START.fullmatch(text.strip())
    if not start:
        raise UnknownUuidError(
            f"{quoted(text)} is neither a device's UUID nor its start, such as GPU-7dfa7b70. "
            "List them with: gpupin gpus"
        )
    kinds = [start[1].upper()] if start[1] else ["GPU-", "MIG-"]
    prefixes = tuple(kind + start[2].lower() for kind in kinds)
    found = sorted({uuid for uuid in known if uuid.startswith(prefixes)})
    if not found:
        raise UnknownUuidError(f"no node has {quoted(text)}. List them with: gpupin gpus")
    if len(found) > 1:
        shown = ", ".join(found[:MAX_CANDIDATES_SHOWN])
        raise GpupinError(
            f"{quoted(text)} is the start of {len(found)} UUIDs, so give more of it: {shown}"
            + (", ..." if len(found) > MAX_CANDIDATES_SHOWN else "")
        )
    return found[0]


def find_all(text: str) -> list[str]:
    return [_spell(match) for match in _DEVICE_UUID.finditer(text)]


def is_slice(uuid: str) -> bool:
    return uuid.startswith("MIG-")


def _spell(match: re.Match[str]) -> str:
    """One string for a device, however many readings name it."""
    return sys.intern(f"{match[1].upper()}-{match[2].lower()}")
