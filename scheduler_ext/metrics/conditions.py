"""What the extender logs of devices and holds, when it begins and when it ends."""

import logging
from collections.abc import Hashable, Iterable, Iterator

from gpupin.logs import Condition, about
from gpupin.model.reports.findings import Finding, Trouble, UnhealthyGpu
from gpupin.model.state.node_state import NodeState

Conditions = Iterator[tuple[Hashable, Condition]]


def of_node(state: NodeState) -> Conditions:
    node = state.node.name
    for uuid, each in state.devices.items():
        if each.in_outside_use:
            yield _of_device("outside use", uuid, node, "in outside use")
        if uuid in state.node.cordoned:
            yield _of_device("cordon", uuid, node, "cordoned")
    for pod, hold in state.waiters:
        devices = (*pod.demand.pins, *hold.devices)
        what = f"{', '.join(dict.fromkeys(devices)) or 'room'} on {node}"
        began, ended = f"holding {what} for {pod.ref}", f"no longer holding {what} for {pod.ref}"
        yield (pod.uid, node), Condition(began, ended, about(pod.ref, node, devices))


def of_unhealthy(gpus: Iterable[UnhealthyGpu]) -> Conditions:
    for gpu in gpus:
        name, pods = f"{gpu.uuid} on {gpu.node}", [pod.ref for pod in gpu.pods]
        began = f"{name} is {gpu.health.summary}"
        began += f". It is held by {', '.join(pods)}" if pods else ""
        ended = f"{name} is no longer listed as {'lost' if gpu.lost else gpu.health.status}"
        fields = about(next(iter(pods), None), gpu.node, [gpu.uuid])
        yield ("health", gpu.node, gpu.uuid), Condition(began, ended, fields, logging.WARNING)


def of_findings(findings: Iterable[Finding]) -> Conditions:
    for each in findings:
        for pod in each.pods if each.trouble is not Trouble.SICK else ():
            began, ended = f"{pod.ref}: {each.summary}", f"{pod.ref}: {each.trouble} has ended"
            fields = about(pod.ref, each.node, [each.uuid])
            key = (each.trouble, each.uuid, pod.uid)
            yield key, Condition(began, ended, fields, logging.WARNING)


def _of_device(kind: str, uuid: str, node: str, what: str) -> tuple[Hashable, Condition]:
    began, ended = (f"{uuid} on {node} is {word}{what}" for word in ("", "no longer "))
    return (kind, node, uuid), Condition(began, ended, about(None, node, [uuid]))
