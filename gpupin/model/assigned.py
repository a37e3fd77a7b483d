"""The `gpupin.io/assigned` annotation: how the extender tells a relay which devices a pod gets.

It is stored on pods, so fields are only ever added.
"""

from collections import Counter
from typing import Literal

import msgspec
from msgspec import Struct

ANNOTATION = "gpupin.io/assigned"


class AssignedContainer(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    name: str
    resource: str
    devices: tuple[str, ...]  # a UUID once for each replica
    binding: bool = False  # a pin or a selector: no other device will do. Else a preference
    # The kubelet gives an init container's devices to later containers again, in an order of its
    # own. So in a pod that has one, any of the pod's devices will do for any container.
    init: bool = False


class Assigned(Struct, frozen=True, kw_only=True, gc=False):
    version: Literal[1] = 1
    # One for each GPU limit, in the order in which the kubelet allocates: init containers first.
    containers: tuple[AssignedContainer, ...]

    def devices(self) -> Counter[str]:
        """The replicas of each device that the pod holds in all."""
        running, init = Counter[str](), Counter[str]()
        for container in self.containers:
            if container.init:
                init |= Counter(container.devices)
            else:
                running.update(container.devices)
        return running | init

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def decode(text: str | None) -> Assigned | None:
    """A pod whose annotation cannot be read is served like one that has none."""
    try:
        return msgspec.json.decode(text, type=Assigned) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None
