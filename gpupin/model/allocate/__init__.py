"""The one rule for placement. The extender, `explain`, the reports and the metrics all ask it."""

from gpupin.model.allocate.availability import drop_unavailable
from gpupin.model.allocate.choose import choose
from gpupin.model.allocate.holds import respect_holds
from gpupin.model.allocate.kubelet import check_kubelet
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.allocate.select import is_left_to_scheduler, select
from gpupin.model.assignment import Assignment, ContainerDevices
from gpupin.model.node_state import NodeState
from gpupin.model.pods import Pod


def allocate(node_state: NodeState, pod: Pod) -> Assignment | Refusal:
    assigned: list[ContainerDevices] = []
    left_to_scheduler: list[str] = []
    for request in pod.demand.device_requests:
        if request.resource and is_left_to_scheduler(node_state, request.resource):
            left_to_scheduler.append(request.resource)
            continue

        selected = select(node_state, request)
        if isinstance(selected, Refusal):
            return selected

        available = drop_unavailable(node_state, pod, request, selected)
        if isinstance(available, Refusal):
            return available

        if refusal := respect_holds(node_state, pod, request):
            return refusal

        assigned.append(choose(request, available, assigned))

    # gpupin has found devices. Could the kubelet undo that, by picking others?
    return check_kubelet(node_state, pod) or Assignment(tuple(assigned), tuple(left_to_scheduler))
