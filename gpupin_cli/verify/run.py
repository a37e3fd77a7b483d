"""Decides which checks can run, says so, and runs them."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import click

from gpupin.errors import GpupinError
from gpupin.model.cluster.devices import Kind
from gpupin.settings import Injection, Pins, Routing
from gpupin.text import printable
from gpupin_cli import output
from gpupin_cli.options import Flags
from gpupin_cli.snapshot import Snapshot
from gpupin_cli.verify import CheckName, devices, load
from gpupin_cli.verify.probes import Probes
from gpupin_cli.verify.results import Ended, Result, Verdict
from gpupin_cli.verify.site import Site, choose_site
from gpupin_cli.verify.workspace import Workspace, wait

COLOURS = {Verdict.PASSED: "green", Verdict.SKIPPED: "yellow", Verdict.FAILED: "red"}


class Check(NamedTuple):
    does: str
    run: Callable[[Probes], str | Iterable[Result]]
    free_gpus: int = 1  # that a request could get


CHECKS = {
    CheckName.NO_GPU: Check("start a pod that asks for no GPU", devices.no_gpu, 0),
    CheckName.PIN: Check("pin a free GPU", devices.pin, 0),
    CheckName.REQUEST: Check("request one GPU", devices.request),
    CheckName.SELECTOR: Check("request one GPU with a selector", devices.selector),
    CheckName.SIDE_BY_SIDE: Check("run two pods, with one GPU each", devices.side_by_side, 2),
    CheckName.CORDON: Check("cordon a free GPU, request one, and uncordon", devices.cordon, 2),
    CheckName.LOAD: Check(
        f"allocate {load.ALLOCATE_MIB} MiB on a GPU, and time the readings", load.load
    ),
}


class Verification:
    def __init__(self, flags: Flags) -> None:
        self._flags = flags
        self.site = site = self._look(flags["node"])
        self.driver: str | None = None
        self._workspace = Workspace(site.snapshot.kube, site.snapshot.installation.namespace)
        chosen = (name for name in CheckName if name in (flags["check"] or CHECKS))
        self._obstacles = {name: _obstacle(name, site) for name in chosen}

    def announce(self) -> None:
        workspace = self._workspace
        _say(f"On node {self.site.node.name}, with image {workspace.image['image']}, this will:")
        for name, obstacle in self._obstacles.items():
            _say(f"  {name:<13} {f'be skipped: {obstacle}' if obstacle else CHECKS[name].does}")
        copies = ", a copy of gpupin's pull secrets" if workspace.pull_secrets else ""
        _say(f"It makes namespace {workspace.name}{copies} and a PriorityClass.")
        _say("It deletes them at the end. Its pods evict nobody, and give way to any other.")

    def run(self) -> list[Result]:
        node, results = self.site.node.name, []
        probes = Probes(
            self.site, self._workspace, self._flags["timeout_seconds"], lambda: self._look(node)
        )
        _say("")
        if not wait(self._workspace.has_only_current_webhooks, probes.timeout):
            _say("An old replica of the webhook still runs, so these may test its settings.")
        with self._workspace.opened():
            for name in self._obstacles:
                for result in self._results_of(name, probes):
                    _show(result)
                    results.append(result)
        self.driver = probes.driver
        return results

    def _results_of(self, name: CheckName, probes: Probes) -> Iterator[Result]:
        if obstacle := self._obstacles[name]:
            yield Result(name, Verdict.SKIPPED, obstacle)
            return
        _say(f"{'...':<8} {name}")
        try:
            outcome = CHECKS[name].run(probes)
            yield from (
                [Result(name, Verdict.PASSED, outcome)] if isinstance(outcome, str) else outcome
            )
        except Ended as ended:
            yield ended.result(name)

    def _look(self, node: str | None) -> Site:
        snapshot = Snapshot(self._flags | {"namespace": None})
        if not (snapshot.may_list_nodes and snapshot.may_list_pods):
            raise GpupinError("you may not list all nodes and pods. Run this as a cluster admin")
        if not snapshot.installation.exists:
            raise GpupinError("gpupin is not installed in this cluster. See: gpupin doctor")
        return choose_site(snapshot, node)


def _obstacle(name: CheckName, site: Site) -> str | None:
    flags, needed = site.snapshot.flags, CHECKS[name].free_gpus
    if site.node.out_of_service:
        return f"the node is {site.node.out_of_service}"
    if name is CheckName.PIN and not site.pinnable:
        return "pins are denied" if flags["pins"] is Pins.DENY else "no GPU can be pinned now"
    if name is CheckName.CORDON and not site.node.relay:
        return "the node has no relay"
    if (
        name is CheckName.SELECTOR
        and flags["routing"] is Routing.NONE
        and flags["injection"] is not Injection.DRA
    ):
        return "selectors need the extender, and routing is none"
    if len(site.requestable) < needed:
        return f"it takes {needed} free GPU(s), and a request can get {len(site.requestable)}"
    if name is CheckName.SIDE_BY_SIDE and site.requestable[0].kind is Kind.SHARED:
        return "the GPUs are time-sliced, so two pods may share one"
    return None


def _show(result: Result) -> None:
    verdict = output.paint(result.verdict.ljust(8), COLOURS[result.verdict])
    click.echo(f"{verdict} {result.check}: {result.summary}", err=True)
    for line in filter(None, (result.detail, result.remedy)):
        _say(f"{'':<8} {line}")


def _say(text: str) -> None:
    """On standard error, so that the report alone can go to a file."""
    click.echo(printable(text), err=True)
