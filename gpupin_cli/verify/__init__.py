"""What `gpupin verify` does."""

from enum import StrEnum


class CheckName(StrEnum):
    """In the order in which they run. Load comes last, since its GPU looks busy for a while."""

    NO_GPU = "no-gpu"
    PIN = "pin"
    REQUEST = "request"
    SELECTOR = "selector"
    SIDE_BY_SIDE = "side-by-side"
    CORDON = "cordon"
    LOAD = "load"
