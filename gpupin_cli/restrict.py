"""`gpupin cordon`, `uncordon`, `reserve` and `release`, which all edit an annotation of a node."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from gpupin.errors import GpupinError
from gpupin.model import uuids
from gpupin.model.text import quoted
from gpupin_cli import options
from gpupin_cli.options import Flags

if TYPE_CHECKING:
    from gpupin.sources.kube import Kube

devices = click.argument("devices", metavar="UUID...", nargs=-1, required=True)


def _namespaces(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> set[str]:
    names = {name.strip() for value in values for name in value.split(",")}
    for name in names:
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
            raise click.BadParameter(f"{quoted(name)} is not a namespace's name")
    return names


def _for_namespaces(text: str, *, required: bool) -> options.Decorator:
    """Not a variable too: a stray GPUPIN_NAMESPACE must not decide who gets a reservation."""
    names = ("-n", "--namespace", "names")
    return click.option(*names, multiple=True, required=required, callback=_namespaces, help=text)


@click.command()
@devices
@options.cluster
def cordon(**flags: Any) -> None:
    """Take devices out of use. Pods that have them run on."""
    from gpupin.sources.restrictions import set_cordoned

    _edit(flags, "cordoned", lambda kube, node, uuid: set_cordoned(kube, node, uuid, True))


@click.command()
@devices
@options.cluster
def uncordon(**flags: Any) -> None:
    """Put cordoned devices back in use."""
    from gpupin.sources.restrictions import set_cordoned

    _edit(flags, "uncordoned", lambda kube, node, uuid: set_cordoned(kube, node, uuid, False))


@click.command()
@devices
@_for_namespaces("Added to those that the device is kept for. Repeatable.", required=True)
@options.cluster
def reserve(names: set[str], **flags: Any) -> None:
    """Keep devices for pins from some namespaces."""
    from gpupin.sources.restrictions import set_reserved

    done = f"reserved for {', '.join(sorted(names))}"
    _edit(flags, done, lambda kube, node, uuid: set_reserved(kube, node, uuid, names.union))


@click.command()
@devices
@_for_namespaces("Only from this namespace. Repeatable.", required=False)
@options.cluster
def release(names: set[str], **flags: Any) -> None:
    """End the reservation of devices."""
    from gpupin.sources.restrictions import set_reserved

    def without(kept: set[str]) -> set[str]:
        return kept - (names or kept)

    _edit(flags, "released", lambda kube, node, uuid: set_reserved(kube, node, uuid, without))


def _edit(flags: Flags, done: str, change: Callable[["Kube", str, str], bool]) -> None:
    from gpupin.sources import tables
    from gpupin.sources.kube import Kube
    from webhook.nearest import DeviceIndex

    kube, index = Kube(flags["kubeconfig"], flags["context"]), DeviceIndex()
    tables.nodes(index.directory).load(kube)
    tables.slices(index.directory).try_load(kube)

    # All are looked up first, so that one typo changes nothing.
    targets = []
    for text in flags["devices"]:
        uuid = uuids.canonical(text.strip()) or text
        nodes = [
            node.name
            for node in index.directory.nodes.values()
            # A device that is gone can still be uncordoned or released.
            if uuid in node.devices or uuid in node.cordoned or uuid in node.reserved
        ]
        if not nodes:
            meant = index.nearest(text)
            hint = f"Did you mean {meant}?" if meant else "List them with: gpupin gpus"
            raise GpupinError(f"no node has {quoted(text)}. {hint}")
        targets += [(node, uuid) for node in nodes]
    for node, uuid in targets:
        click.echo(f"{uuid} on {node} {'' if change(kube, node, uuid) else 'already '}{done}")
