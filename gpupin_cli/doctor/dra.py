"""Checks for nodes with NVIDIA's DRA driver."""

from collections.abc import Iterator

import msgspec

from gpupin.model.allocate.claims import own_taint, taint_reason
from gpupin.model.allocate.refusals import Code, Refusal
from gpupin.model.allocate.without_extender import allocate_as_its_scheduler_will
from gpupin.model.cluster.dra import can_claim
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reasons import Reason
from gpupin.model.formats import keys
from gpupin.model.state.node_state import NodeState
from gpupin.sources import dra
from gpupin.sources.dra import taint_rules
from gpupin.sources.objects.selection import is_tolerated
from gpupin.text import some_of
from gpupin_cli.doctor.result import Result, fail, ok, warn
from gpupin_cli.snapshot import Snapshot

# By minor version, the first release with the fix for kubernetes/kubernetes#136269.
ALLOCATES_ONCE_FROM = {(1, 34): 4, (1, 35): 1}
TOLERATION = f"{{key: {keys.DEVICE_TAINT}, operator: Exists}}"


def allocator(snapshot: Snapshot) -> Iterator[Result]:
    major, minor, patch = snapshot.kubernetes_version
    fixed = ALLOCATES_ONCE_FROM.get((major, minor), 0)
    if snapshot.ledger.directory.slices and patch < fixed:
        yield warn(
            f"the scheduler of Kubernetes {major}.{minor}.{patch} can give one DRA device to two "
            "claims, when many pods come at once",
            f"Upgrade the cluster to {major}.{minor}.{fixed} or later.",
        )


def stranded_limits(snapshot: Snapshot) -> Iterator[Result]:
    states = list(snapshot.view.states()) if snapshot.ledger.directory.slices else []
    waiting = (pod for pod in snapshot.ledger.waiting_pods() if pod.demand.requested)
    if stranded := [pod.ref for pod in waiting if _needs_claims(pod, states)]:
        yield warn(
            f"these pods wait with a limit that only DRA nodes could serve: {some_of(stranded)}",
            "A new pod's limit becomes a claim, with injection=dra. For that, a GPU quota needs "
            "the device class too, and Kueue must queue a Job and not the pod. Then create the "
            "pods again.",
        )


def _needs_claims(pod: Pod, states: list[NodeState]) -> bool:
    outcomes = (allocate_as_its_scheduler_will(state, pod) for state in states)
    codes = {each.code if isinstance(each, Refusal) else None for each in outcomes}
    return codes - {Code.NO_SUCH_RESOURCE} == {Code.ONLY_DRA}


def taints(snapshot: Snapshot) -> Iterator[Result]:
    devices = (each for state in snapshot.view.states() for each in state.devices.values())
    exposed = [
        d.uuid for d in devices if can_claim(d.device) and taint_reason(d) and not d.device.taints
    ]
    finding = f"a claim can get these devices, which are cordoned, sick or busy: {some_of(exposed)}"
    if not snapshot.ledger.settings.dra_taint_rules:
        if exposed:
            yield warn(finding, "Set the chart's dra.taintRules.")
    elif taint_rules.served_version(snapshot.kube) is None:
        yield fail(
            f"dra.taintRules is set, but {taint_rules.NOT_SERVED}",
            "Turn on that API and its feature gates, as docs/dra.md says, or unset the value.",
        )
    elif blocked := list(_monitors_without_toleration(snapshot)):
        yield fail(
            "one tainted GPU would keep the pods of these claims from starting on its node, as "
            f"they ask for admin access and do not tolerate gpupin's taint: {some_of(blocked)}",
            f"Add to the request: tolerations: [{TOLERATION}]. For dcgm-exporter that is in its "
            "ResourceClaimTemplate; then restart its pods.",
        )
    elif exposed:
        yield warn(finding, "That takes seconds. If it lasts, see the log of gpupin-claims.")
    else:
        yield ok("every DRA device that is cordoned, sick or in outside use is tainted")


def _monitors_without_toleration(snapshot: Snapshot) -> Iterator[str]:
    """A claim that was made from a template is left to that template."""
    specs = [
        (each["metadata"], each["spec"]["spec"]) for each in snapshot.kube.items(dra.TEMPLATES)
    ]
    claims = snapshot.kube.items(dra.CLAIMS)
    specs += [
        (c["metadata"], c["spec"]) for c in claims if not c["metadata"].get("ownerReferences")
    ]
    ours = [own_taint(reason) for reason in Reason if reason.meaning.gets_taint_rule]
    for metadata, spec in specs:
        requests = msgspec.convert(spec, dra.ClaimSpec).of_nvidia()
        monitors = [each.tolerations or () for each in requests if each.admin_access]
        if not all(is_tolerated(taint, each) for taint in ours for each in monitors):
            yield "{namespace}/{name}".format_map(metadata)
