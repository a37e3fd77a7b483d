"""Checks of what gpupin depends on: Kubernetes, the nodes, Prometheus and the dashboard."""

from collections.abc import Iterator

from gpupin.model.formats import keys
from gpupin.model.formats.period import DAY, duration
from gpupin.settings import Pins
from gpupin.text import some_of
from gpupin_cli.doctor.platforms import gpu_nodes
from gpupin_cli.doctor.result import Result, fail, ok, warn
from gpupin_cli.snapshot import Snapshot

OLDEST = (1, 30)
LONGEST_MONTH = 31 * DAY
PORT_FORWARD = " If only this machine cannot reach it, port-forward it and pass --prometheus-url."


def version(snapshot: Snapshot) -> Iterator[Result]:
    found = "v" + ".".join(map(str, snapshot.kubernetes_version))
    if snapshot.kubernetes_version < OLDEST:
        yield fail(f"Kubernetes {found} is too old", "Upgrade the cluster to 1.30 or later.")
    else:
        yield ok(f"Kubernetes is {found}")


def virtual_machines(snapshot: Snapshot) -> Iterator[Result]:
    nodes = snapshot.ledger.directory.nodes.values()
    if hosts := [node.name for node in nodes if keys.is_for_vms(node.labels)]:
        yield ok(f"not checked, since they pass their GPUs to virtual machines: {some_of(hosts)}")


def labels(snapshot: Snapshot) -> Iterator[Result]:
    directory, nodes = snapshot.ledger.directory, gpu_nodes(snapshot)
    if bare := [n.name for n in nodes if not any(map(directory.pinnable_on, n.devices))]:
        yield (fail if snapshot.flags["pins"] is Pins.ALLOW else warn)(
            f"GPU nodes without UUID labels, whose GPUs cannot be pinned: {some_of(bare)}",
            "See whether gpupin-agent runs there (agent.affinity), and what it logs.",
        )
    elif nodes:
        yield ok(f"all {len(nodes)} GPU nodes have UUID labels")
    else:
        yield warn(
            "no node has GPUs for pods",
            "Install NVIDIA's GPU Operator, device plugin or DRA driver.",
        )
    if no_hostname := [node.name for node in nodes if keys.HOSTNAME_LABEL not in node.labels]:
        yield fail(
            f"no {keys.HOSTNAME_LABEL} label on {some_of(no_hostname)}",
            "Add it: the lock depends on it.",
        )
    for node in nodes:
        for problem in node.problems:
            yield fail(problem, "Mend or remove that key with kubectl edit node.")
    for uuid, names in directory.duplicates().items():
        stale = [name for name in names if directory.nodes[name].unavailable]
        yield fail(
            f"{uuid} is on more than one node, so pins of it are refused: {some_of(names)}",
            f"Delete the node that no longer exists, or its label {keys.UUID_LABEL}{uuid}."
            + (f" Not in service: {some_of(stale)}." if stale else ""),
        )


def prometheus(snapshot: Snapshot) -> Iterator[Result]:
    if problem := snapshot.telemetry.problem:
        advice = "" if snapshot.has_dashboards_readings else PORT_FORWARD
        yield (fail if snapshot.telemetry.dcgm else warn)(
            problem, f"Without it, GPUs that are busy outside Kubernetes look free.{advice}"
        )
        return
    for warning in snapshot.telemetry.warnings:
        yield warn(warning, "Until that is mended, a busy GPU may look free.")
    states = [state for state in snapshot.view.states() if not keys.is_for_vms(state.node.labels)]
    if unread := [state.node.name for state in states if not state.measured]:
        yield warn(
            f"Prometheus has no recent reading of some GPUs on {some_of(unread)}",
            "Check dcgm-exporter there. A node without UUID labels is found only if the "
            "exporter's Hostname label is the node's name.",
        )
    else:
        yield ok(f"Prometheus has recent readings of all {len(states)} GPU nodes")


def retention(snapshot: Snapshot) -> Iterator[Result]:
    if (seconds := snapshot.prometheus_retention()) and seconds < LONGEST_MONTH:
        yield warn(
            f"Prometheus keeps its samples for {duration(seconds)}, so gpupin usage cannot "
            "report a whole month",
            "Raise its retention; 45d leaves two weeks in which to make last month's bill.",
        )


def dashboard(snapshot: Snapshot) -> Iterator[Result]:
    namespace = snapshot.installation.namespace
    without = "commands need a route to Prometheus, and show no GPUs to ordinary users"
    if not snapshot.kube.find(f"/api/v1/namespaces/{namespace}/services/gpupin-dashboard"):
        yield ok(f"the dashboard is turned off, so {without}")
    elif snapshot.dashboard_answers():
        yield ok("commands reach the dashboard, so they need no port-forward and few rights")
    else:
        yield warn(
            f"{snapshot.dashboard_problem}. So {without}",
            "Check that networkPolicy.from and the control plane's firewall let the API server "
            "reach dashboard.port.",
        )
