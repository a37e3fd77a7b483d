"""Finds the pods that have some devices, and evicts them with the safeguards of `kubectl drain`."""

import time
from collections.abc import Collection, Iterable
from typing import NamedTuple

import click

from gpupin.errors import ApiError, GpupinError
from gpupin.model.cluster.pods import Pod
from gpupin.model.state.ledger import Ledger
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.evictions import eviction_of, path_of
from gpupin.text import printable, some_of
from gpupin_cli import output
from gpupin_cli.named_devices import Target
from gpupin_cli.options import Flags
from gpupin_cli.snapshot import Snapshot

POLL_SECONDS = 1
REFUSED_BY_A_BUDGET = 429


class Holders(NamedTuple):
    certain: list[Pod]
    possible: list[Pod]  # requests whose GPUs are not known
    in_outside_use: bool


def holders_of(ledger: Ledger, target: Target) -> Holders:
    """Of a GPU, those of its slices too."""
    state = ledger.state(target.node.name)
    if state is None:
        return Holders([], [], in_outside_use=False)
    parts = [
        each for each in state.devices.values() if target.uuid in (each.uuid, each.device.card)
    ]
    certain = dict.fromkeys(pod for each in parts for pod in each.holders)
    possible = dict.fromkeys(
        pod
        for found in state.resources.values()
        if any(
            each in parts and (found.resource.time_shared or not each.held_by_request)
            for each in found.devices
        )
        for pod, _ in found.unlocated_pods
        if pod not in certain
    )
    return Holders(list(certain), list(possible), any(each.in_outside_use for each in parts))


def tell_holders(flags: Flags, targets: Iterable[Target]) -> None:
    """The cordon stands already, so a failure here is only a note."""
    try:
        snapshot = _snapshot(flags)
    except GpupinError as error:
        output.note(str(error))
        return
    for target in targets:
        certain, possible, _ = holders_of(snapshot.ledger, target)
        if certain:
            output.note(
                f"{_names(certain)} has {target.uuid}, and runs on. "
                f"To evict it: gpupin drain {target.uuid}"
            )
        if possible:
            output.note(f"one of these may have {target.uuid}, and runs on: {_names(possible)}")


class Drain:
    def __init__(self, flags: Flags, targets: Collection[Target]) -> None:
        self._flags, self._targets = flags, targets
        self._snapshot = _snapshot(flags)
        self._kube = self._snapshot.kube
        self._deadline = time.monotonic() + flags["timeout_seconds"]

    def run(self, *, dry_run: bool) -> None:
        # A pod can have been on its way to a device when the cordon was written.
        while pods := self._holders():
            self._check(pods)
            if dry_run:
                click.echo(f"would evict {', '.join(pod.ref for pod in pods)}")
                return
            self._evict(pods)
            self._snapshot = _snapshot(self._flags)
        for target in self._targets:
            click.echo(f"{target} {'has no pod to evict' if dry_run else 'drained'}")
            if holders_of(self._snapshot.ledger, target).in_outside_use:
                output.note(f"{target.uuid} is busy, but no pod has it. See: gpupin doctor")

    def _holders(self) -> list[Pod]:
        found = {target.uuid: holders_of(self._snapshot.ledger, target) for target in self._targets}
        for uuid, each in found.items():
            if each.possible:
                raise GpupinError(
                    f"no pod was evicted, since it is not known whether {_names(each.possible)} "
                    f"has {uuid}. It takes a relay, or dcgm-exporter's pod labels, to tell. Look "
                    "with `kubectl exec POD -- nvidia-smi -L`, or use kubectl drain"
                )
        return list(dict.fromkeys(pod for each in found.values() for pod in each.certain))

    def _check(self, pods: Iterable[Pod]) -> None:
        """Before the first eviction, so that a drain that cannot finish ends nobody's work."""
        found = ((pod, self._manifest(pod)) for pod in pods if not pod.ends_at)
        problems = [f"{pod.ref} {why}" for pod, raw in found if raw and (why := self._why_not(raw))]
        if problems:
            raise GpupinError("\n".join(["no pod was evicted:", *problems]))

    def _evict(self, pods: Collection[Pod]) -> None:
        """Returns once they are gone."""
        left, told = set(pods), set[Pod]()
        evicted = {pod for pod in pods if pod.ends_at}
        while left := {pod for pod in left if not self._has_ended(pod)}:
            for pod in sorted(left - evicted, key=lambda pod: pod.ref):
                if (refusal := self._try_to_evict(pod)) is None:
                    click.echo(f"evicting pod {pod.ref}")
                    evicted.add(pod)
                elif pod not in told:
                    click.echo(f"pod {pod.ref} cannot be evicted yet: {printable(refusal)}")
                    told.add(pod)
            if time.monotonic() > self._deadline:
                raise GpupinError(
                    f"{_names(left)} did not end within "
                    f"{self._flags['timeout_seconds']:g} s. The cordon stays. Run this again, "
                    "with a longer --timeout-seconds"
                )
            time.sleep(POLL_SECONDS)

    def _why_not(self, manifest: Json) -> str | None:
        owners = manifest["metadata"].get("ownerReferences") or ()
        kind = next((owner["kind"] for owner in owners if owner.get("controller")), None)
        if kind in ("DaemonSet", "Node"):
            return "would come straight back, as a DaemonSet's or static pod. Take it off the node"
        if kind is None and not self._flags["force"]:
            return "has no controller, so nothing would create it again. To go on, pass --force"
        volumes = manifest["spec"].get("volumes") or ()
        if any("emptyDir" in each for each in volumes) and not self._flags["delete_emptydir_data"]:
            return "would lose its emptyDir. To go on, pass --delete-emptydir-data"
        return None

    def _try_to_evict(self, pod: Pod) -> str | None:
        """Gives a disruption budget's refusal."""
        try:
            eviction = eviction_of(pod, self._flags["grace_period"])
            self._kube.create(f"{path_of(pod)}/eviction", eviction)
        except ApiError as error:
            if error.status == REFUSED_BY_A_BUDGET:
                return str(error)
            if not self._has_ended(pod):
                raise
        return None

    def _has_ended(self, pod: Pod) -> bool:
        found = self._manifest(pod)
        return found is None or found["status"].get("phase") in ("Succeeded", "Failed")

    def _manifest(self, pod: Pod) -> Json | None:
        found = self._kube.find(path_of(pod))
        return found if found and found["metadata"]["uid"] == pod.uid else None


def _snapshot(flags: Flags) -> Snapshot:
    snapshot = Snapshot(flags | {"namespace": None})
    if not snapshot.may_list_pods:
        raise GpupinError("who has the device is not known, since you may not list all pods")
    return snapshot


def _names(pods: Iterable[Pod]) -> str:
    return some_of([pod.ref for pod in pods])
