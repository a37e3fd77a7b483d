"""What would become of a pod once it is admitted: where it fits, and what holds it up."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpupin.errors import ApiError
from gpupin.explain.blocking_pods import blocking_pods
from gpupin.explain.cluster import Constraints, FullPod
from gpupin.explain.never import no_such_name
from gpupin.explain.node_fit import NodeFit, Stage, Wait, node_fit, risk_on
from gpupin.explain.why import NodeAnswers, WaitReason, Why, own_reason, why_it_waits
from gpupin.model.allocate.quota import quota_refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats import keys
from gpupin.model.formats.keys import DEFAULT_SCHEDULER
from gpupin.model.state.node_state import NodeState
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.pods import WirePod
from gpupin.text import quoted
from gpupin_cli.explain.preemption import Preemption, forecast_preemption
from gpupin_cli.schedulers import is_scheduler_down, never_scheduled_because
from gpupin_cli.snapshot import Snapshot
from webhook.admission import Namespace
from webhook.edits.manifest import node_terms

PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
NO_PRIORITIES = "you may not list priority classes, so 0 is assumed"
# A scheduler that runs gives a pod a node, or a reason, within seconds.
UNTRIED_SECONDS = 60


class Forecast(NamedTuple):
    why: Why | None = None
    fits: Mapping[str, NodeFit] = {}  # by GPU node
    in_the_way: Mapping[str, list[Pod]] = {}  # by node, if none fits
    risks: Mapping[str, str] = {}  # what the extender would refuse a node for, if it were asked
    blocked: Sequence[str] = ()  # why it waits, however many GPUs are free
    not_checked: Sequence[str] = ()  # what may keep it off a node that seems to fit
    preemption: Preemption = Preemption()
    evicting_on: Sequence[str] = ()  # the nodes on which room is being made for it


class Forecaster:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._ledger = snapshot, snapshot.ledger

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
        snapshot, wire = self._snapshot, msgspec.convert(admitted, FullPod)
        pod, cluster = self.model_of(wire, namespace.name), snapshot.cluster
        constraints = Constraints.of(wire, self._ledger.directory.is_gpu_resource)
        # Before an install, do not miss the scheduler that would come with the webhook.
        routed = admitted if snapshot.installation.exists else written
        blocked = list(self._scheduler_obstacles(routed, wire, pod))
        not_checked = list(self._not_checked(written, wire, constraints))
        if namespace.name in snapshot.installation.unknown_quotas:
            not_checked.append("its namespace's quotas, which you may not list")
        quotas = () if pod.bypasses_extender else namespace.quotas
        over_quota = quota_refusal(self._ledger, pod, quotas)
        own = own_reason(snapshot.view, pod, over_quota)
        if not (pod.demand.device_requests or pod.demand.claimed):
            blocked += self._lacking_everywhere(constraints)
            return Forecast(Why(own.cause, [own]) if own else None, blocked=blocked)

        if blocked and not own:
            own = WaitReason(code=Wait.NO_SCHEDULER, cause=_as_sentence(blocked[0]), remedy=None)
        states = {state.node.name: state for state in snapshot.view.states()}
        fits = {name: node_fit(cluster, state, pod, constraints) for name, state in states.items()}
        answers = NodeAnswers(cluster, pod, constraints, fits)
        why = why_it_waits(snapshot.view, pod, answers, own)
        for name, fit in fits.items():
            if over_quota and not fit.never:
                fits[name] = NodeFit(
                    Stage.NOT_NOW, over_quota.code, "", over_quota.remedy, over_quota
                )
            elif blocked and not fit.reason:
                fits[name] = NodeFit(Stage.NOT_NOW, cause="has the GPUs, but the pod is blocked")
        blocked += [answers.why_never] if answers.why_never else []

        fitting = [name for name, fit in fits.items() if not fit.reason]
        others = (
            {} if fitting else {n: self._in_the_way(states[n], pod, f) for n, f in fits.items()}
        )
        in_the_way = {name: pods for name, pods in others.items() if pods}
        evicting_on = list(self._ledger.preempted_on(pod.uid))
        preemption = Preemption()
        if in_the_way and not (blocked or not_checked or evicting_on):
            preemption = forecast_preemption(snapshot, pod, admitted, in_the_way)
        risks = {name: risk for name in fitting if (risk := risk_on(states[name], pod))}
        return Forecast(why, fits, in_the_way, risks, blocked, not_checked, preemption, evicting_on)

    def _in_the_way(self, state: NodeState, pod: Pod, fit: NodeFit) -> list[Pod]:
        """Nobody's leaving would help on a node that the pod can never have."""
        if fit.code is Wait.TOO_LITTLE_LEFT:
            return [each for each in self._ledger.pods_on(state.node.name) if each.uid != pod.uid]
        return blocking_pods(state, pod, fit.refusal) if fit.refusal and not fit.never else []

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

    def _lacking_everywhere(self, constraints: Constraints) -> Iterator[str]:
        """For a pod that asks for no GPU, perhaps because it has misspelt the name."""
        sizes = self._snapshot.cluster.allocatable.values()
        offered = {name for has in sizes for name in has if has[name]}
        for name, amount in constraints.needs if sizes else ():
            if name in offered and all(has[name] < amount for has in sizes):
                yield f"it asks for more {name} than any node has"
            elif name not in (*offered, *self._ledger.directory.mapped_resources.values()):
                yield no_such_name(name, offered)

    def _not_checked(self, written: Json, wire: WirePod, constraints: Constraints) -> Iterator[str]:
        scheduler = written["spec"].get("schedulerName") or DEFAULT_SCHEDULER
        if scheduler not in (DEFAULT_SCHEDULER, keys.SCHEDULER_NAME) and not wire.scheduled:
            yield f"whether scheduler {quoted(scheduler)} runs"
        if not self._snapshot.may_list_nodes:
            unseen = [name for name, _ in constraints.needs if "/" in name]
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


def _as_sentence(text: str) -> str:
    return text[0].upper() + text[1:] + "." * (not text.endswith("."))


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
