"""`gpupin cordon`, `uncordon`, `drain`, `reserve` and `release`, which annotate a node."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from gpupin.settings import LedgerSettings
from gpupin.text import quoted
from gpupin_cli import named_devices, options, output
from gpupin_cli.options import Flags

if TYPE_CHECKING:
    from gpupin.sources.kube.client import Kube

MAX_REASON = 200  # all of a node's annotations share 256 KiB

# What a restriction closes depends on the installed settings.
with_settings = options.combine(
    options.cluster, options.install_namespace, options.flags_for(LedgerSettings)
)


def _reason(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    reason = " ".join((text or "").split())
    if len(reason) > MAX_REASON or not reason.isprintable():
        raise click.BadParameter(f"give at most {MAX_REASON} printable characters")
    return reason or None


def _namespaces(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> set[str]:
    names = {name.strip() for value in values for name in value.split(",")}
    for name in names:
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
            raise click.BadParameter(f"{quoted(name)} is not a namespace's name")
    return names


def reason_option(text: str) -> options.Decorator:
    return options.option("--reason", callback=_reason, help=text)


def for_namespaces(text: str, *, required: bool) -> options.Decorator:
    """Not a variable too: a stray GPUPIN_NAMESPACE must not decide who gets a reservation."""
    names = ("-n", "--namespace", "names")
    return click.option(*names, multiple=True, required=required, callback=_namespaces, help=text)


@click.command()
@named_devices.argument
@reason_option("Why. Whoever sees the device can read it.")
@options.combine(options.cluster, options.install_namespace, options.ledger)
def cordon(reason: str | None, **flags: Any) -> None:
    """Take devices out of use. Pods that have them run on."""
    from gpupin_cli.drain import tell_holders

    cluster = _Cluster(flags)
    cluster.cordon(reason)
    tell_holders(flags, cluster.targets)


@click.command()
@named_devices.argument
@reason_option("Why. Whoever sees the device can read it.")
@click.option("--force", is_flag=True, help="Also evict a pod that has no controller.")
@click.option("--delete-emptydir-data", is_flag=True, help="Also one that has an emptyDir.")
@click.option("--grace-period", type=click.IntRange(1), help="In seconds, in place of the pod's.")
@options.option(
    "--timeout-seconds", type=options.SECONDS, default=600, help="How long to wait for the pods."
)
@click.option("--dry-run", is_flag=True, help="Only say who would be evicted.")
@options.combine(options.cluster, options.install_namespace, options.ledger)
def drain(reason: str | None, dry_run: bool, **flags: Any) -> None:
    """Cordon devices, and evict the pods that have them.

    As with kubectl drain, disruption budgets hold. If it is not known which pod has a device,
    nobody is evicted.
    """
    from gpupin_cli.drain import Drain

    cluster = _Cluster(flags)
    if not dry_run:
        cluster.cordon(reason)
    Drain(flags, cluster.targets).run(dry_run=dry_run)


@click.command()
@named_devices.argument
@options.cluster
def uncordon(**flags: Any) -> None:
    """Put cordoned devices back in use."""
    from gpupin.sources.objects.restrictions import set_cordoned

    cluster = _Cluster(flags)
    cluster.edit("uncordoned", lambda kube, node, uuid: set_cordoned(kube, node, uuid, None))
    for node, uuid in cluster.targets:
        if uuid in node.devices and (health := node.health_of(node.devices[uuid])).is_sick:
            output.note(f"{uuid} stays out of use, since it is {health.summary}")


@click.command()
@named_devices.argument
@for_namespaces("Added to those that the device is kept for. Repeatable.", required=True)
@with_settings
def reserve(names: set[str], **flags: Any) -> None:
    """Keep devices for pins from some namespaces."""
    from gpupin.sources.objects.restrictions import set_reserved

    cluster, done = _Cluster(flags), f"reserved for {', '.join(sorted(names))}"
    cluster.edit(done, lambda kube, node, uuid: set_reserved(kube, node, uuid, names.union))
    for name in filter(cluster.lacks_namespace, sorted(names)):
        undo = f"gpupin release {' '.join(each.uuid for each in cluster.targets)} -n {name}"
        output.note(f"there is no namespace {quoted(name)}. If that is a typo, run: {undo}")
    cluster.tell_side_effects()


@click.command()
@named_devices.argument
@for_namespaces("Only from this namespace. Repeatable.", required=False)
@options.cluster
def release(names: set[str], **flags: Any) -> None:
    """End the reservation of devices."""
    from gpupin.sources.objects.restrictions import set_reserved

    def without(kept: set[str]) -> set[str]:
        return kept - (names or kept)

    cluster = _Cluster(flags)
    cluster.edit("released", lambda kube, node, uuid: set_reserved(kube, node, uuid, without))


class _Cluster:
    """Reads no pods and no Prometheus, so that a cordon is quick, and needs few rights."""

    def __init__(self, flags: Flags) -> None:
        from gpupin.model.cluster.directory import Directory
        from gpupin.sources import tables
        from gpupin.sources.kube.client import Kube

        self._flags, self._kube = flags, Kube(flags["kubeconfig"], flags["context"])
        self._directory = Directory()
        tables.nodes(self._directory).load(self._kube)
        tables.slices(self._directory).try_load(self._kube)
        nodes = self._directory.nodes.values()
        self.targets = named_devices.find(nodes, flags["devices"], flags["node"])

    def cordon(self, reason: str | None) -> None:
        from gpupin.model.cluster.nodes import CordonNote
        from gpupin.sources.objects.restrictions import set_cordoned

        note = CordonNote(datetime.now(UTC).replace(microsecond=0), reason)
        self.edit("cordoned", lambda kube, node, uuid: set_cordoned(kube, node, uuid, note))
        self.tell_side_effects()

    def edit(self, done: str, change: Callable[["Kube", str, str], bool]) -> None:
        for target in self.targets:
            has_changed = change(self._kube, target.node.name, target.uuid)
            click.echo(f"{target} {'' if has_changed else 'already '}{done}")

    def lacks_namespace(self, name: str) -> bool:
        from gpupin_cli.installed import lacks_namespace

        return lacks_namespace(self._kube, name)

    def tell_side_effects(self) -> None:
        import msgspec

        from gpupin.model.reports.side_effects import side_effects
        from gpupin.model.state.ledger import Ledger
        from gpupin.sources.objects.nodes import NODES, WireNode
        from gpupin_cli.installed import Installation

        installation = Installation(self._kube, self._flags["install_namespace"])
        flags = installation.with_installed_defaults(self._flags)
        ledger = Ledger(options.settings(LedgerSettings, flags))
        for name in dict.fromkeys(target.node.name for target in self.targets):
            changed = msgspec.convert(self._kube.get(f"{NODES}/{name}"), WireNode)
            ledger.directory.put_node(changed.to_model())
            for found in self._directory.slices_on(name):
                ledger.directory.put_slice(found)
            uuids = [target.uuid for target in self.targets if target.node.name == name]
            if state := ledger.state(name):
                for sentence in side_effects(
                    state, uuids, has_taint_rules=flags["dra_taint_rules"]
                ):
                    output.note(sentence)
