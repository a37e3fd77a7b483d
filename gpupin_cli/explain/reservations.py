"""What GPUReservations mean for a pod, in words."""

from collections.abc import Iterator, Mapping

from gpupin.explain.node_fit import NodeFit
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reservations import Reserved
from gpupin.model.formats import keys
from gpupin.model.formats.period import timestamp
from gpupin.model.reports.reservations import standing_of
from gpupin.model.state.ledger import Ledger
from gpupin.text import some_of


def of_placed_pod(ledger: Ledger, pod: Pod) -> Iterator[str]:
    name, borrowed, notice_until = standing_of(ledger, pod)
    if borrowed:
        yield f"it has borrowed from {name}, and is evicted when an owner needs its GPUs"
    elif name:
        yield f"it is on GPUs of {name}"
    if notice_until:
        yield f"it has notice, and may be evicted for an owner from {timestamp(notice_until)}"


def of_waiting_pod(ledger: Ledger, pod: Pod, fits: Mapping[str, NodeFit]) -> Iterator[str]:
    """A line for each reservation that has devices which the pod pins or could be given."""
    nodes_by_line: dict[tuple[str | None, str], list[str]] = {}
    for node in ledger.directory.reserved_nodes.values():
        for each in node.reservations if node.name in fits else ():
            if pod.demand.requested or not each.devices.isdisjoint(pod.demand.pins):
                line = each.name, _meaning(each, pod, fits[node.name])
                nodes_by_line.setdefault(line, []).append(node.name)
    for (name, meaning), nodes in sorted(nodes_by_line.items()):
        yield f"{name}, on {some_of(nodes)}: {meaning}"


def _meaning(reserved: Reserved, pod: Pod, fit: NodeFit) -> str:
    if reserved.is_for(pod.namespace):
        return "for this namespace" + ", but only for pins" * reserved.pins_only
    parts = ["for other namespaces"]
    parts += [f"from {timestamp(reserved.starts_at)}"] if reserved.starts_at else []
    parts += [f"until {timestamp(reserved.ends_at)}"] if reserved.ends_at else []
    text = " ".join(parts)
    if reserved.name in fit.borrows_from:
        return f"{text}. It would borrow there, and be evicted when an owner needs the GPUs"
    if reserved.lends and not reserved.lends_to(pod):
        return f'{text}. It lends to pods with the annotation {keys.BORROW}: "true"'
    if reserved.starts_at and not reserved.pins_only and pod.deadline > reserved.starts_at:
        return f"{text}. Until then it admits pods whose activeDeadlineSeconds end them in time"
    return text
