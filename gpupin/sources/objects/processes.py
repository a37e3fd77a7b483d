"""Reads from the agents' pods which processes are behind outside use."""

from collections.abc import Iterator

import msgspec

from gpupin.background import paced
from gpupin.errors import ApiError
from gpupin.model.formats import keys
from gpupin.model.formats.processes import ANNOTATION, Process, Processes
from gpupin.model.state.ledger import Ledger
from gpupin.skipped import skipping
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.nesting import decode
from gpupin.sources.objects.pods import UNFINISHED, WirePod, pods_in

MAX_NODES_ASKED_SINGLY = 10  # for more, one list of all agents is cheaper


def read_processes(kube: Kube, install_namespace: str, ledger: Ledger) -> Processes:
    """Empty for those who may not list the agents' pods."""
    states = filter(None, map(ledger.state, paced(ledger.node_names())))
    outside = {
        state.node.name: [uuid for uuid, d in state.devices.items() if d.in_outside_use]
        for state in states
        if state.outside_use
    }
    scopes = [f"spec.nodeName={node}," for node in outside]
    found: dict[str, list[Process]] = {}
    for scope in scopes if len(scopes) <= MAX_NODES_ASKED_SINGLY else [""]:
        for agent in _agents(kube, install_namespace, scope + UNFINISHED):
            # An agent is believed only about its own node.
            if uuids := outside.get(agent.spec.node_name or ""):
                with skipping("pods", f"{ANNOTATION} on {agent.metadata.name}"):
                    reported = _reported_by(agent)
                    found |= {uuid: reported[uuid] for uuid in uuids if uuid in reported}
    return found


def reported_processes(kube: Kube, install_namespace: str, node: str) -> Processes | None:
    """None if the node has no agent that can see its processes."""
    agents = _agents(kube, install_namespace, f"spec.nodeName={node},{UNFINISHED}")
    return next((_reported_by(agent) for agent in agents if agent.spec.host_pid), None)


def _reported_by(agent: WirePod) -> dict[str, list[Process]]:
    text = agent.annotations.get(ANNOTATION, "{}")
    return msgspec.json.decode(text, type=dict[str, list[Process]])


def _agents(kube: Kube, namespace: str, fields: str) -> Iterator[WirePod]:
    labels = ",".join(map("=".join, keys.component_labels("agent").items()))
    query = {"labelSelector": labels, "fieldSelector": fields}
    try:
        for page in kube.pages(pods_in(namespace), query):
            yield from (decode(raw, WirePod) for raw in page.items or ())
    except ApiError as error:
        if not error.forbidden_or_absent:
            raise
