"""The processes that have a device open, as the agent reports them on its own pod.

The Node would be the natural place, but many may read nodes who may not see what runs on them.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated

from msgspec import Meta, Struct

ANNOTATION = "gpupin.io/processes"
# With these, the annotation of a node with 56 MIG slices stays far below the limit of 256 KiB.
MAX_PER_DEVICE = 8
MAX_NAME_CHARACTERS = 64


class Process(Struct, frozen=True):
    pid: int  # on the node, not in a container
    # Chosen by whoever started it. Null if it has ended meanwhile, or the name is not UTF-8.
    name: Annotated[str, Meta(max_length=MAX_NAME_CHARACTERS)] | None = None
    # Its Unix user's name on the node, or else the number. Null if it has ended meanwhile.
    user: Annotated[str, Meta(max_length=MAX_NAME_CHARACTERS)] | None = None


Processes = Mapping[str, Sequence[Process]]  # by the device's UUID
