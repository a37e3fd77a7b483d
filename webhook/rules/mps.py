"""Where GPUs are shared by MPS, only the device plugin can give a container access to them."""

from collections.abc import Iterator

from webhook.admission import Admission, Objection, container, warn


def usable_under_mps(admission: Admission) -> Iterator[Objection]:
    node = admission.node
    if not (node and node.uses_mps):
        return
    for gpus in admission.container_gpus:
        if not gpus.limits and any(not node.devices[u].parent for u in gpus.pins):
            yield warn(
                f"{container(gpus)} pins a GPU of node {node.name}, which uses MPS. CUDA will "
                "refuse it, since only a container with a GPU limit can reach the MPS daemon"
            )
