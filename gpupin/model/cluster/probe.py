"""What a pod of `gpupin verify` finds in its container, and writes on itself."""

from msgspec import Struct

from gpupin.model.cluster.readings import Reading

ANNOTATION = "gpupin.io/probe"


class Probe(Struct, frozen=True):
    devices: dict[str, Reading] = {}  # by UUID, before anything is allocated
    driver: str | None = None
    problem: str | None = None  # why NVML shows no device, or no memory could be allocated
