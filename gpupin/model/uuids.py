"""Device UUIDs, spelled as the driver spells them."""

import re

HEX_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE | re.ASCII)
_DEVICE_UUID = re.compile(rf"(GPU|MIG)-({HEX_UUID.pattern})", re.IGNORECASE | re.ASCII)


def canonical(text: str) -> str | None:
    """`GPU-` or `MIG-` and lower-case hex, or None if the text is no device UUID."""
    match = _DEVICE_UUID.fullmatch(text)
    return _spell(match) if match else None


def find_all(text: str) -> list[str]:
    return [_spell(match) for match in _DEVICE_UUID.finditer(text)]


def is_slice(uuid: str) -> bool:
    return uuid.startswith("MIG-")


def _spell(match: re.Match[str]) -> str:
    return f"{match[1].upper()}-{match[2].lower()}"
