"""The one rule for placement. The extender, `explain`, the reports and the metrics all ask it."""

from itertools import zip_longest

from msgspec.structs import replace

from gpupin.model.allocate.assignment import Assignment
from gpupin.model.allocate.availability import drop_unavailable
from gpupin.model.allocate.borrowing import lenders, may_borrow_on
from gpupin.model.allocate.choose import Need, choose
from gpupin.model.allocate.holds import respect_held_cpu_and_memory, respect_holds
from gpupin.model.allocate.kubelet import check_kubelet, follows_assignment
from gpupin.model.allocate.line import respect_line
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.allocate.select import is_for_gpupin, left_to_scheduler, select
from gpupin.model.allocate.separate_cards import never_separate, one_of_each_card
from gpupin.model.cluster.pods import Pod
from gpupin.model.state.node_state import NodeState


def allocate(node_state: NodeState, pod: Pod) -> Assignment | Refusal:
    outcome = _allocate(node_state, pod)
    if isinstance(outcome, Refusal) and may_borrow_on(node_state, pod):
        return _allocate(node_state, replace(pod, is_borrowing=True))
    return outcome


def _allocate(node_state: NodeState, pod: Pod) -> Assignment | Refusal:
    needs = []
    for request, container in zip_longest(pod.demand.device_requests, pod.containers):
        if not is_for_gpupin(node_state, request):
            continue

        selected = select(node_state, request)
        if isinstance(selected, Refusal):
            return selected
        if refusal := never_separate(node_state, pod, request):
            return refusal

        available = drop_unavailable(node_state, pod, request, selected)
        if isinstance(available, Refusal):
            return available

        not_held = respect_holds(node_state, pod, request, available)
        if not isinstance(not_held, Refusal):
            not_held = respect_line(node_state, pod, request, not_held)
        if isinstance(not_held, Refusal):
            return not_held

        on_separate_cards = one_of_each_card(node_state, pod, request, not_held)
        if isinstance(on_separate_cards, Refusal):
            return on_separate_cards
        needs.append(Need(container or "", request, on_separate_cards))

    chosen = choose(node_state, pod, needs)
    if isinstance(chosen, Refusal):
        return chosen
    if refusal := respect_held_cpu_and_memory(node_state, pod):
        return refusal

    # gpupin has found devices. Could the kubelet undo that, by picking others?
    if refusal := check_kubelet(node_state, pod):
        return refusal
    is_followed = follows_assignment(node_state, pod)
    borrowed_from = lenders(node_state, pod, chosen, is_followed=is_followed)
    return Assignment(chosen, left_to_scheduler(node_state, pod), is_followed, borrowed_from)
