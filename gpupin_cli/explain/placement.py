"""What would become of a pod once it is admitted: where it fits, and what holds it up."""

import time
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpupin.errors import ApiError
from gpupin.model.allocate.quota import quota_refusal
from gpupin.model.cluster.dra import has_only_claimable_devices
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats import keys
from gpupin.model.state.node_state import NodeState
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.pods import Amounts, WirePod
from gpupin.text import quoted
from gpupin_cli.explain.node_fit import NodeFit, node_fit
from gpupin_cli.explain.node_size import NodeSizes
from gpupin_cli.explain.preemption import Preemption, ReadOnlyChecks, forecast_preemption
from gpupin_cli.schedulers import is_scheduler_down, never_scheduled_because
from gpupin_cli.snapshot import Snapshot
from webhook.admission import DEFAULT_SCHEDULER, Namespace
from webhook.edits.manifest import node_terms

PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
ONLY_GPUS = "A reservation keeps GPUs, and no CPU or memory. Ask for less, or wait."
NO_PRIORITIES = "you may not list priority classes, so 0 is assumed"
# A scheduler that runs gives a pod a node, or a reason, within seconds.
UNTRIED_SECONDS = 60


class Forecast(NamedTuple):
    fits: dict[str, NodeFit]  # by GPU node
    blocked: list[str]  # why it waits, however many GPUs are free
    not_checked: list[str]  # what may keep it off a node that seems to fit
    preemption: Preemption
    evicting_on: list[str]  # the nodes on which room is being made for it


class Forecaster:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._ledger = snapshot, snapshot.ledger
        self._sizes = NodeSizes(snapshot)

    def model_of(self, wire: WirePod, namespace: str) -> Pod:
        pod = wire.to_model(wire.container_gpus(self._ledger.directory.is_gpu_resource))
        if wire.spec.priority is None:  # the API server fills these in when the pod is created
            found = self._priority_class(wire.spec.priority_class_name)
            may_preempt = pod.may_preempt and found.get("preemptionPolicy") != "Never"
            name = found.get("metadata", {}).get("name", pod.traits.priority_class)
            traits = replace(pod.traits, priority_class=name)
            pod = replace(
                pod, priority=found.get("value", 0), may_preempt=may_preempt, traits=traits
            )
        pod = replace(pod, namespace=namespace)
        return pod if pod.node else pod.if_bound_at(self._snapshot.view.now)

    def forecast(self, written: Json, admitted: Json, namespace: Namespace) -> Forecast:
        """`admitted` is `written` after the webhook's changes."""
        snapshot, wire = self._snapshot, msgspec.convert(admitted, WirePod)
        pod, needs = self.model_of(wire, namespace.name), self._sizes.needs_of(admitted)
        # Before an install, do not miss the scheduler that would come with the webhook.
        routed = admitted if snapshot.installation.exists else written
        blocked = list(self._scheduler_obstacles(routed, wire, pod))
        not_checked = list(self._not_checked(written, wire, needs))
        if namespace.name in snapshot.installation.unknown_quotas:
            not_checked.append("its namespace's quotas, which you may not list")
        if not snapshot.may_list_nodes:
            admitted, needs = without_node_constraints(admitted), Counter()
        blocked += self._lacking_everywhere(needs)
        over_quota = quota_refusal(
            self._ledger, pod, () if pod.bypasses_extender else namespace.quotas
        )

        own_nodes = self._ledger.directory.nodes_reserved_for(pod.namespace)
        checks = ReadOnlyChecks(snapshot, pod, admitted)

        def fit(state: NodeState) -> NodeFit:
            if over_quota:
                return NodeFit(f"has {over_quota.summary}", over_quota.remedy)
            found = node_fit(state, pod, admitted["spec"])
            if lacking := self._sizes.lacking(state.node.name, needs):
                return NodeFit(found.reason or f"has the GPUs, but {lacking}")
            if found.reason:
                return found
            if state.node.name in own_nodes and (
                obstacle := checks.obstacle(state.node.name, (), ())
            ):
                others = [p for p in self._ledger.pods_on(state.node.name) if p.uid != pod.uid]
                return NodeFit(
                    f"has the reserved GPUs, but {obstacle}", ONLY_GPUS, in_the_way=others
                )
            return NodeFit("has the GPUs, but the pod is blocked") if blocked else found

        asked = msgspec.convert(written, WirePod).demand(self._ledger.directory.is_gpu_resource)
        asks_for_gpus = bool(asked.device_requests or asked.claimed)
        states = list(snapshot.view.states()) if asks_for_gpus else []
        fits = {state.node.name: fit(state) for state in states}
        nothing_fits = asks_for_gpus and all(each.reason for each in fits.values())
        blocked += _too_many_gpus(pod, states) if nothing_fits else ()
        evicting_on = list(self._ledger.preempted_on(pod.uid))
        must_evict = nothing_fits and not (blocked or not_checked or evicting_on)
        occupied = [node for node, each in fits.items() if each.in_the_way]
        preemption = Preemption()
        if must_evict and occupied:
            preemption = forecast_preemption(snapshot, pod, admitted, occupied)
        return Forecast(fits, blocked, not_checked, preemption, evicting_on)

    def _scheduler_obstacles(self, manifest: Json, wire: WirePod, pod: Pod) -> Iterator[str]:
        scheduler = manifest["spec"].get("schedulerName") or DEFAULT_SCHEDULER
        is_untried = self._ledger.waiting_pod(pod.uid) and not wire.scheduled
        if cause := never_scheduled_because(self._snapshot, manifest):
            yield f"it {cause}. That cannot be edited: create the pod again without it."
        elif scheduler == keys.SCHEDULER_NAME and is_scheduler_down(self._snapshot):
            yield f"no pod of scheduler {scheduler} is ready. See why with: gpupin doctor"
        elif pod.gates:
            yield f"no scheduler tries it while it has the gate {quoted(pod.gates[0])}"
        elif is_untried and time.time() - pod.created_at > UNTRIED_SECONDS:
            yield f"scheduler {quoted(scheduler)} has never tried it, so may not be running"

    def _lacking_everywhere(self, needs: Amounts) -> Iterator[str]:
        for name in self._sizes.lacking_everywhere(needs):
            if name in (offered := self._sizes.names()):
                yield f"it asks for more {name} than any node has"
            else:
                close = get_close_matches(name, offered, 1, cutoff=0.8)
                hint = f". Did you mean {close[0]}?" if close else ""
                yield f"it asks for {quoted(name)}, which no node has{hint}"

    def _not_checked(self, written: Json, wire: WirePod, needs: Amounts) -> Iterator[str]:
        scheduler = written["spec"].get("schedulerName") or DEFAULT_SCHEDULER
        if scheduler not in (DEFAULT_SCHEDULER, keys.SCHEDULER_NAME) and not wire.scheduled:
            yield f"whether scheduler {quoted(scheduler)} runs"
        if not self._snapshot.may_list_nodes:
            unseen = [name for name in needs if "/" in name]
            unseen += ["nodeSelector or node affinity"] * _goes_by_labels(written["spec"])
            yield from (f"its {each}, since you may not list nodes" for each in unseen)

    def _priority_class(self, name: str | None) -> Json:
        classes = self._priority_classes
        if classes is None and name and NO_PRIORITIES not in self._snapshot.notes:
            self._snapshot.notes.append(NO_PRIORITIES)
        for found in classes or ():
            if found["metadata"]["name"] == name if name else found.get("globalDefault"):
                return found
        return {}

    @cached_property
    def _priority_classes(self) -> list[Json] | None:
        try:
            return self._snapshot.kube.items(PRIORITY_CLASSES)
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
            return None


def _too_many_gpus(pod: Pod, states: list[NodeState]) -> Iterator[str]:
    if any(has_only_claimable_devices(state.node) for state in states):
        return  # DRA may serve a request without offering its resource
    for name, amount in pod.demand.requested:
        offers = filter(None, (state.resources.get(name) for state in states))
        if (most := max((found.resource.total for found in offers), default=0)) < amount:
            has = f"more than {most}" if most else "any"
            yield f"it asks for {amount} {name}, and no node has {has}"


def without_node_constraints(pod: Json) -> Json:
    """For a user who may not list nodes: the dashboard does not pass their labels on."""
    spec = {k: v for k, v in pod["spec"].items() if k not in ("nodeSelector", "affinity")}
    return pod | {"spec": spec}


def _goes_by_labels(spec: Json) -> bool:
    """Apart from those for its pins, which `allocate` checks in any case."""
    terms = node_terms(spec) or ()
    kinds = ("matchExpressions", "matchFields")
    tested = (each.get("key", "") for term in terms for k in kinds for each in term.get(k) or ())
    return bool(spec.get("nodeSelector")) or not all(k.startswith(keys.UUID_LABEL) for k in tested)
