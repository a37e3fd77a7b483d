"""`gpupin relay enable`, `disable` and `status`."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import click

from gpupin.errors import GpupinError
from gpupin.model.formats.keys import RELAY_MODES
from gpupin.settings import RELAY_STEP_SECONDS, RELAYS_AT_ONCE
from gpupin_cli import options, output
from gpupin_cli.options import Flags

if TYPE_CHECKING:
    from gpupin_cli.relay.nodes import RelayNode, RelayNodes
    from gpupin_cli.relay.switch import Switch

# Helm gives its hook five minutes, however many nodes there are.
DISABLED_AT_ONCE = 32
RESTART_NOTICE = (
    "NVIDIA's device plugin restarts on each node. Running pods keep their GPUs; "
    "a GPU pod that arrives in those seconds can fail."
)
COLUMNS: output.Columns = {
    "NODE": lambda node: node.name,
    "MODE": lambda node: node.mode,
    "STATE": lambda node: node.state,
    "DEVICES": lambda node: len(node.devices),
    "HELD": lambda node: sum(bool(device.holders) for device in node.devices),
    "FAULTY": lambda node: sum(device.faulty for device in node.devices),
    "HIDDEN": lambda node: _hidden(node) or 0,
}
WIDE: output.Columns = {
    "RELAY-POD": lambda node: node.relay_pod and node.relay_pod["metadata"]["name"],
    "PLUGIN-POD": lambda node: node.plugin_pod and node.plugin_pod["metadata"]["name"],
}

install_namespace = options.option(
    "--install-namespace",
    default=options.DEFAULT_NAMESPACE,
    help="Where the chart is installed, if that cannot be looked up.",
)
timeout = options.option(
    "--timeout-seconds",
    type=options.SECONDS,
    default=RELAY_STEP_SECONDS,
    help="How long to wait for each step.",
)


@click.group()
def relay() -> None:
    """Let pins and ordinary pods share a node."""


@relay.command()
@click.argument("nodes", metavar="[NODE...]", nargs=-1)
@options.option("--all-nodes", is_flag=True, help="Every node on which the device plugin runs.")
@options.option("-l", "--selector", help="Those of them with these labels, as in kubectl.")
@options.option(
    "--at-once",
    type=click.IntRange(1, DISABLED_AT_ONCE),
    default=RELAYS_AT_ONCE,
    help="How many nodes are worked on at a time.",
)
@options.option(
    "--mode",
    type=click.Choice(RELAY_MODES),
    help="fence hides the devices that a pod may not have; exact also gives it the assigned ones. "
    "By default a node keeps its mode, and a new one gets fence.",
)
@timeout
@install_namespace
@options.cluster
def enable(nodes: tuple[str, ...], **flags: Any) -> None:
    """Put the relay between the device plugin and the kubelet, a few nodes at a time.

    The device plugin restarts, unless only the mode changes. Running pods keep their GPUs.
    It stops at the first node that fails.
    """
    from gpupin_cli.relay.switch import a_few_at_a_time

    if [bool(nodes), flags["all_nodes"], bool(flags["selector"])].count(True) != 1:
        raise click.UsageError("Name the nodes, or pass --all-nodes or --selector.")
    cluster = _relay_nodes(flags)
    names = nodes or tuple(cluster.with_gpus(flags["selector"]))
    switches = _switches(cluster, names, flags)
    if not cluster.daemon_set():
        raise GpupinError(
            f"namespace {cluster.namespace} has no DaemonSet gpupin-relay. "
            "Install or upgrade the chart, or pass --install-namespace."
        )
    for obstacle in filter(None, (switch.why_not_enable() for switch in switches)):
        if nodes:  # all are checked first, so that one typo changes nothing
            raise GpupinError(obstacle)
        output.note(f"left out: {obstacle}")
    if not (switches := [switch for switch in switches if not switch.why_not_enable()]):
        raise GpupinError("none of those nodes offers GPUs and is ready. See: gpupin nodes")
    output.note(RESTART_NOTICE)
    if errors := a_few_at_a_time(
        switches, lambda each: each.enable(flags["mode"]), flags["at_once"]
    ):
        stopped = ["No further node was begun. Run the command again to go on."]
        raise GpupinError("\n".join([*errors.values(), *stopped * (len(switches) > 1)]))


@relay.command()
@click.argument("nodes", metavar="[NODE...]", nargs=-1)
@options.option("--all-nodes", is_flag=True, help="Every node that has a relay.")
@timeout
@install_namespace
@options.cluster
def disable(nodes: tuple[str, ...], **flags: Any) -> None:
    """Take the relay off nodes, also when it is down.

    The device plugin restarts. Running pods keep their GPUs.
    """
    if bool(nodes) == flags["all_nodes"]:
        raise click.UsageError("Name the nodes, or pass --all-nodes.")
    cluster = _relay_nodes(flags)
    switches = _switches(cluster, nodes or tuple(cluster.names()), flags)
    output.note(RESTART_NOTICE if switches else "No node has a relay.")
    with ThreadPoolExecutor(DISABLED_AT_ONCE) as pool:
        outcomes = [pool.submit(switch.disable) for switch in switches]
    if errors := [str(error) for outcome in outcomes if (error := outcome.exception())]:
        raise GpupinError("\n".join(errors))


@relay.command()
@click.argument("nodes", metavar="[NODE...]", nargs=-1)
@options.output
@install_namespace
@options.cluster
def status(nodes: tuple[str, ...], **flags: Any) -> None:
    """Show whether each relay works, and what it hides."""
    cluster = _relay_nodes(flags)
    found = [cluster.read(name) for name in nodes or cluster.names()]
    rows = [{"name": n.name, "mode": n.mode, "state": n.state, "devices": n.devices} for n in found]
    output.show(
        {"nodes": rows},
        found,
        COLUMNS,
        wide=WIDE,
        output=flags["output"],
        notes=filter(None, (node.advice for node in found)),
        when_empty="No node has a relay. Add one with: gpupin relay enable NODE",
        colour=lambda node: "red" if node.advice else None,
    )


def _hidden(node: "RelayNode") -> str:
    reasons = Counter(d.reason for d in node.devices if d.hidden and d.reason)
    return ", ".join(f"{count} {reason}" for reason, count in sorted(reasons.items()))


def _relay_nodes(flags: Flags) -> "RelayNodes":
    from gpupin.sources.kube.client import Kube
    from gpupin_cli.installed import locate
    from gpupin_cli.relay.nodes import RelayNodes

    kube = Kube(flags["kubeconfig"], flags["context"])
    return RelayNodes(kube, locate(kube, flags["install_namespace"]))


def _switches(cluster: "RelayNodes", names: tuple[str, ...], flags: Flags) -> list["Switch"]:
    from gpupin_cli.relay.switch import Switch

    nodes = [cluster.read(name) for name in dict.fromkeys(names)]
    return [Switch(cluster, node, flags["timeout_seconds"], click.echo) for node in nodes]
