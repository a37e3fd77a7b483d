"""`gpupin recover` and `retire`: an admin's word on a GPU that is sick or lost."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from gpupin.errors import GpupinError
from gpupin_cli import named_devices, options, output
from gpupin_cli.named_devices import Target

if TYPE_CHECKING:
    from gpupin.model.cluster.devices import Device


@click.command()
@named_devices.argument
@options.combine(options.cluster, options.install_namespace, options.ledger)
def recover(**flags: Any) -> None:
    """Put repaired GPUs back in use, whatever faults they still show. A new fault counts."""
    from msgspec.structs import replace

    from gpupin.model.cluster.devices import Device
    from gpupin.model.cluster.health import to_dismiss
    from gpupin.model.cluster.nodes import Recovery
    from gpupin.model.cluster.reasons import Reason
    from gpupin.model.reports.findings import unhealthy_gpus
    from gpupin.sources.objects.restrictions import set_recovered
    from gpupin_cli.snapshot import Snapshot

    snapshot = Snapshot(flags | {"namespace": None})
    states, nodes = list(snapshot.view.states()), []
    unhealthy = {(gpu.node, gpu.uuid): gpu for state in states for gpu in unhealthy_gpus(state)}
    for state in states:
        # Without an agent, only the readings tell of a node's GPUs.
        cards = {each.device.card: Device(each.device.card) for each in state.devices.values()}
        nodes.append(replace(state.node, devices={**cards, **state.node.devices}))
    found = named_devices.find(nodes, flags["devices"], flags["node"])
    for target in found:
        if _device(target).lost:
            raise GpupinError(
                f"{target} is lost, and comes back by itself once NVML shows it. "
                f"If it is gone for good: gpupin retire {target.uuid}"
            )

    now = datetime.now(UTC).replace(microsecond=0)
    for target in found:
        node, uuid = target.node, _device(target).card
        if (gpu := unhealthy.get((node.name, uuid))) is None:
            click.echo(f"{uuid} on {node.name} already healthy")
            continue
        sources = (node.signals, snapshot.ledger.exported_signals(node.name))
        dismissed = to_dismiss([source[uuid] for source in sources if uuid in source])
        set_recovered(snapshot.kube, node.name, uuid, Recovery(now, dismissed))
        click.echo(f"{uuid} on {node.name} recovered; it was {gpu.health.summary}")
        if any(Reason.FAULTY in part.reasons for part in gpu.parts):
            output.note("if it stays faulty, delete the device plugin's pod, and run this again")
    if problem := snapshot.telemetry.problem if snapshot.flags["prometheus_url"] else None:
        raise GpupinError(f"the faults that only dcgm-exporter shows still count: {problem}")


@click.command()
@named_devices.argument
@options.cluster
def retire(**flags: Any) -> None:
    """Forget lost GPUs that will not come back. Their labels go once no pod needs them."""
    from gpupin.model.cluster.directory import Directory
    from gpupin.sources import tables
    from gpupin.sources.kube.client import Kube
    from gpupin.sources.objects.restrictions import set_retired

    kube, directory = Kube(flags["kubeconfig"], flags["context"]), Directory()
    tables.nodes(directory).load(kube)
    found = named_devices.find(directory.nodes.values(), flags["devices"], flags["node"])
    # A card that was moved is lost on its old node only.
    lost = [target for target in found if _device(target).lost]
    for target in found:
        if not any(each.uuid == target.uuid for each in lost):
            raise GpupinError(
                f"{target} is not lost. To take it out of use: gpupin cordon {target.uuid}"
            )
    for target in lost:
        node, gpu = target.node.name, _device(target).card
        click.echo(f"{gpu} on {node} {'' if set_retired(kube, node, gpu) else 'already '}retired")


def _device(target: Target) -> "Device":
    if target.uuid not in target.node.devices:
        raise GpupinError(f"{target} is gone. See what is left of it with: gpupin doctor")
    return target.node.devices[target.uuid]
