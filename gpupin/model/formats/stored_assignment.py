"""The `gpupin.io/assigned` annotation: how the extender tells a relay which devices a pod gets.

It is stored on pods, so fields are only ever added.
"""

from collections import Counter
from typing import Literal

import msgspec
from msgspec import Struct

from gpupin.model.formats.effective_request import Role, effective_request

ANNOTATION = "gpupin.io/assigned"


class AssignedContainer(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    name: str
    resource: str
    devices: tuple[str, ...]  # a UUID once for each replica
    # True for a pin or a selector, which no other device will do for. The devices of a plain
    # request are only a preference: the relay gives it others if these have become unavailable.
    binding: bool = False
    # The kubelet gives an init container's devices to later containers again, in an order of its
    # own. So in a pod that has one, any of the pod's devices will do for any container.
    init: bool = False


class StoredAssignment(Struct, frozen=True, kw_only=True, gc=False):
    version: Literal[1] = 1
    # One for each GPU limit, in the order in which the kubelet allocates: init containers first.
    containers: tuple[AssignedContainer, ...]

    def devices(self, *, binding_only: bool = False) -> Counter[str]:
        """How many replicas of each device the pod is to hold."""
        counted = [each for each in self.containers if each.binding or not binding_only]
        if len(counted) == 1:  # as for most pods, and this is asked for each state of their node
            return Counter(counted[0].devices)
        return effective_request(
            (Role.INIT if each.init else Role.APP, Counter(each.devices)) for each in counted
        )

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def decode(text: str | None) -> StoredAssignment | None:
    """A pod whose annotation cannot be read is served like one that has none."""
    try:
        return msgspec.json.decode(text, type=StoredAssignment) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None
