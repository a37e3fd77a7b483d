"""Checks of what gpupin depends on: Kubernetes, the nodes, Prometheus and NVIDIA's stack."""

from collections.abc import Iterator

from gpupin.model import keys
from gpupin.settings import Injection
from gpupin.sources import dra
from gpupin_cli.checks.result import Result, fail, ok, some_of, warn
from gpupin_cli.snapshot import Snapshot
from webhook.edits.injection import CDI_RUNTIME_CLASS

OLDEST = (1, 30)


def version(snapshot: Snapshot) -> Iterator[Result]:
    found = "v" + ".".join(map(str, snapshot.kubernetes_version))
    if snapshot.kubernetes_version < OLDEST:
        yield fail(f"Kubernetes {found} is too old", "Upgrade the cluster to 1.30 or later.")
    else:
        yield ok(f"Kubernetes is {found}")


def labels(snapshot: Snapshot) -> Iterator[Result]:
    directory = snapshot.ledger.directory
    nodes = [
        node
        for node in directory.nodes.values()
        if node.offers or node.devices or node.labels.get("nvidia.com/gpu.present") == "true"
    ]
    if bare := [n.name for n in nodes if not any(map(directory.pinnable_on, n.devices))]:
        yield fail(
            f"GPU nodes without UUID labels, whose GPUs cannot be pinned: {some_of(bare)}",
            "See whether gpupin-agent runs there (agent.affinity), and what it logs.",
        )
    elif nodes:
        yield ok(f"the devices of all {len(nodes)} GPU nodes can be pinned")
    else:
        yield warn(
            "no node has GPUs", "Install NVIDIA's GPU Operator, device plugin or DRA driver."
        )
    if no_hostname := [node.name for node in nodes if keys.HOSTNAME_LABEL not in node.labels]:
        yield fail(
            f"no {keys.HOSTNAME_LABEL} label on {some_of(no_hostname)}",
            "Add it: the lock depends on it.",
        )
    for node in nodes:
        for problem in node.problems:
            yield fail(problem, "Mend or remove that key with kubectl edit node.")
        if lost := [device.uuid for device in node.devices.values() if device.lost]:
            yield warn(f"{node.name} has lost {some_of(lost)}", "Look for Xid errors in its dmesg.")
    for uuid, names in directory.duplicates().items():
        stale = [name for name in names if directory.nodes[name].unavailable]
        yield fail(
            f"{uuid} is on more than one node, so pins of it are refused: {some_of(names)}",
            f"Delete the node that no longer exists, or its label {keys.UUID_LABEL}{uuid}."
            + (f" Not in service: {some_of(stale)}." if stale else ""),
        )


def prometheus(snapshot: Snapshot) -> Iterator[Result]:
    if problem := snapshot.telemetry.problem:
        yield (fail if snapshot.telemetry.dcgm else warn)(
            problem,
            "Without it, GPUs that are busy outside Kubernetes look free. If only this machine "
            "cannot reach it, port-forward it and pass --prometheus-url.",
        )
        return
    for warning in snapshot.telemetry.warnings:
        yield warn(warning, "Until that is mended, a busy GPU may look free.")
    states = list(snapshot.view.states())
    if unread := [state.node.name for state in states if not state.measured]:
        yield warn(
            f"Prometheus has no recent reading of some GPUs on {some_of(unread)}",
            "Check dcgm-exporter there. A node without UUID labels is found only if the "
            "exporter's Hostname label is the node's name.",
        )
    else:
        yield ok(f"Prometheus has recent readings of all {len(states)} GPU nodes")


def injection(snapshot: Snapshot) -> Iterator[Result]:
    kube, chosen, runtime_class = (
        snapshot.kube,
        *map(snapshot.flags.get, ("injection", "runtime_class")),
    )
    has_driver = bool(snapshot.ledger.directory.slices)
    if chosen is Injection.DRA:
        if has_driver:
            yield ok("injection is dra, and NVIDIA's DRA driver offers devices")
        else:
            cause = (
                f"no node has a {keys.DRA_DRIVER} ResourceSlice"
                if kube.find(dra.API)
                else dra.NO_API
            )
            yield fail(f"injection is dra, but {cause}", "Install the driver, or change injection.")
        return
    if has_driver:
        yield warn(
            f"injection is {chosen}, so NVIDIA's DRA driver may give a pinned GPU to a claim",
            "Set injection=dra.",
        )
    needed = runtime_class or (CDI_RUNTIME_CLASS if chosen is Injection.CDI else None)
    if needed and not kube.find(f"/apis/node.k8s.io/v1/runtimeclasses/{needed}"):
        yield fail(
            f"pinned pods get RuntimeClass {needed}, which does not exist", "Set runtimeClass."
        )

    policies = (kube.find("/apis/nvidia.com/v1/clusterpolicies") or {}).get("items")
    if not policies:
        yield ok(f"injection is {chosen}; there is no GPU Operator to compare that with")
        return
    cdi = policies[0].get("spec", {}).get("cdi") or {}
    if cdi.get("nriPluginEnabled"):
        setup, fitting = "its NRI plugin on", [Injection.NRI]
    elif cdi.get("enabled"):
        legacy = [Injection.ENV] if runtime_class == "nvidia-legacy" else []
        setup, fitting = "CDI on", [Injection.CDI, *legacy]
    else:
        setup, fitting = "CDI off", [Injection.ENV]
    if chosen in fitting:
        yield ok(f"injection {chosen} fits the GPU Operator, which has {setup}")
    else:
        yield fail(
            f"injection is {chosen}, but the GPU Operator has {setup}, so pins may get no GPU",
            f"Set injection={fitting[0]}.",
        )
