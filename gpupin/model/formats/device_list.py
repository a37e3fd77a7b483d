"""What a device list such as NVIDIA_VISIBLE_DEVICES selects, read as NVIDIA's toolkit reads it."""

import re
from enum import Enum, auto

from msgspec import Struct

from gpupin.model.formats import uuids
from gpupin.text import quoted

MAX_CHARACTERS = 8192
# For all of a pod's lists together, and the variables that they refer to. A list of 100 bytes can
# stand for 8,192 characters, so a limit for each would not bound the work.
MAX_POD_CHARACTERS = 128 * 1024

_CDI_NAME = re.compile(r"([\w.-]+/[\w.-]+=)(.+)", re.ASCII)
_INDEX = re.compile(r"\d{1,3}(:\d{1,2})?", re.ASCII)
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.\d", re.IGNORECASE)
_UUID_START = re.compile(r"(GPU|MIG)-[0-9a-f-]{1,35}", re.IGNORECASE)
_KEYWORDS = ("void", "none", "all")


class Kind(Enum):
    UNSET = auto()
    NOTHING = auto()
    ALL = auto()
    PINS = auto()
    UNCHECKED = auto()  # may select devices, but nobody can tell which before the pod runs
    INVALID = auto()


class DeviceList(Struct, frozen=True):
    kind: Kind
    text: str = ""  # for pins, the clean form
    uuids: tuple[str, ...] = ()
    cause: str = ""  # why it is unchecked or invalid; reads on from the list's name
    attempts: tuple[str, ...] = ()  # the parts of an invalid list that were meant as UUIDs


UNSET = DeviceList(Kind.UNSET)
TOO_MUCH = DeviceList(
    Kind.INVALID, cause=f"takes the pod's device lists past {MAX_POD_CHARACTERS:,} characters"
)


def parse(text: str) -> DeviceList:
    if len(text) > MAX_CHARACTERS:
        return DeviceList(Kind.INVALID, cause=f"is longer than {MAX_CHARACTERS} characters")
    pins: dict[str, str] = {}
    keywords, unchecked = [], []
    for item in filter(None, map(str.strip, text.split(","))):
        cdi = _CDI_NAME.fullmatch(item)
        kind, name = (cdi[1], cdi[2]) if cdi else ("", item)
        if uuid := uuids.canonical(name):
            pins.setdefault(uuid, kind + uuid)
        elif name in _KEYWORDS or name.lower() == "all":
            keywords.append(name.lower())
        elif _selects_without_uuid(name, is_cdi=bool(cdi)):
            unchecked.append(item)
        else:
            return _invalid(text, name)

    if pins and (keywords or unchecked):
        cause = (
            f"has {quoted(keywords[0])} among its UUIDs, so the runtime would ignore them"
            if keywords
            else f"has {quoted(unchecked[0])} among its UUIDs, which may be any device"
        )
        return DeviceList(Kind.INVALID, text, cause=cause, attempts=tuple(pins))
    if pins:
        return DeviceList(Kind.PINS, ",".join(pins.values()), tuple(pins))
    if "all" in keywords:
        return DeviceList(Kind.ALL, text)
    if unchecked:
        return DeviceList(Kind.UNCHECKED, text, cause=f"names {quoted(unchecked[0])}, not a UUID")
    return DeviceList(Kind.NOTHING, text)


def _selects_without_uuid(name: str, *, is_cdi: bool) -> bool:
    if _INDEX.fullmatch(name) or _PCI_ADDRESS.fullmatch(name):
        return True
    if name.startswith("/"):  # the device plugin's volume-mounts strategy
        return True
    # A CDI spec may name a device anything.
    return is_cdi and not re.search(r"GPU-|MIG-|\$", name.upper()) and len(name) < 32


def _invalid(text: str, item: str) -> DeviceList:
    found = uuids.HEX_UUID.findall(item)
    if "$" in item:
        cause = "a variable that nothing expands (Kubernetes expands only $(NAME), if set earlier)"
    elif item.upper().startswith("MIG-GPU-"):
        cause, found = "the old form of a MIG name (use the slice's own MIG-<uuid>)", []
    elif len(found) > 1:
        cause = "several UUIDs with no comma between them"
    elif uuids.HEX_UUID.fullmatch(item):
        cause = "a UUID without its GPU- or MIG- prefix"
    elif _UUID_START.fullmatch(item):
        cause = "a shortened UUID, which the runtime does not accept"
    else:
        cause = "not a device UUID"
    return DeviceList(
        Kind.INVALID,
        text,
        cause=f"has {quoted(item)}, which is {cause}",
        attempts=tuple(uuids.HEX_UUID.findall(text)) if found else (item,),
    )
