"""From the flags of `gpupin reservation create` to its manifest, and what it says afterwards."""

import math
import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import click
import msgspec

from gpupin.errors import ApiError, GpupinError
from gpupin.model.cluster.directory import Directory
from gpupin.model.cluster.reservations import Reservation
from gpupin.model.formats import uuids
from gpupin.model.formats.period import DAY, MAX_DAYS, duration, parse_duration
from gpupin.model.formats.reservation import (
    API_VERSION,
    DEFAULT_NOTICE,
    KIND,
    SERVES_REQUESTS,
    CountSelector,
    Repeat,
    Spec,
)
from gpupin.model.reports.reservations import asks_for
from gpupin.model.reservations.devices import named_devices
from gpupin.model.reservations.terms import terms_of
from gpupin.model.waiting.eviction_reasons import is_on
from gpupin.sources import tables
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.objects.reservations import RESERVATIONS, WireReservation
from gpupin.text import printable, quoted, some_of
from gpupin_cli import named_devices as arguments
from gpupin_cli import output
from gpupin_cli.installed import lacks_namespace
from gpupin_cli.options import Flags
from gpupin_cli.snapshot import Snapshot
from gpupin_cli.typed_time import in_zone, read_time

STATUS_WAIT_SECONDS = 10
PERIODS_SHOWN = 3
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?")


def manifest_of(name: str, flags: Flags, zone: ZoneInfo) -> Json:
    _check_flags(name, flags)
    now = datetime.now(UTC).replace(microsecond=0)
    start = read_time("--from", flags["start"], zone, now, now) if flags["start"] else None
    end = read_time("--until", flags["end"], zone, now, start or now) if flags["end"] else None
    if flags["duration"] and not flags["repeat"]:
        end = (start or now) + timedelta(seconds=parse_duration(flags["duration"]) or 0)
    if end and end <= max(start or now, now):
        before = f"its start, {in_zone(start, zone)}" if start and start >= end else "now"
        raise GpupinError(f"it would end at {in_zone(end, zone)}, which is not after {before}")
    spec = Spec(
        tuple(sorted(flags["names"])),
        count=flags["count"] or 0,
        nodes=tuple(flags["node"]),
        devices=_whole_uuids(flags),
        selector=CountSelector(flags["model"], flags["min_memory"], flags["nvlink"]),
        same_node=flags["same_node"],
        start=start,
        end=end,
        repeat=Repeat(flags["repeat"], flags["duration"], zone.key) if flags["repeat"] else None,
        notice=flags["notice"] or DEFAULT_NOTICE,
        lend=flags["lend"],
        reason=flags["reason"] or "",
    )
    terms_of(spec)
    given = {key: value for key, value in msgspec.to_builtins(spec).items() if value}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": given}


def send(manifest: Json, flags: Flags, *, dry_run: bool) -> Json:
    """Gives the stored object, with its status unless no extender writes that in time."""
    kube, deadline = Kube(flags["kubeconfig"], flags["context"]), time.time() + STATUS_WAIT_SECONDS
    try:
        found = kube.create(RESERVATIONS, manifest, {"dryRun": "All"} if dry_run else None)
    except ApiError as error:
        if error.status == 404:
            raise GpupinError(
                "this cluster has no GPUReservations. Upgrade gpupin's chart."
            ) from None
        raise GpupinError(str(error).rpartition("denied the request: ")[2]) from error
    while not dry_run and "status" not in found and time.time() < deadline:
        time.sleep(0.2)
        found = kube.get(f"{RESERVATIONS}/{manifest['metadata']['name']}")
    found["metadata"].pop("managedFields", None)
    return found


def describe(manifest: Json, flags: Flags, zone: ZoneInfo, *, exists: bool) -> None:
    reservation = msgspec.convert(manifest, WireReservation).to_model()
    _print(_of_its_spec(reservation.spec, zone))
    if not exists:
        return
    snapshot, status = Snapshot(flags | {"namespace": None}), reservation.status
    _print(_of_its_devices(reservation, snapshot))
    if status.phase is None:
        output.note("no extender has seen it yet, so it is not in force. Run: gpupin doctor")
    for condition in filter(None, (status.shortfall(), status.shortfall(SERVES_REQUESTS))):
        output.note(condition.message)
    for name in reservation.spec.namespaces:
        if lacks_namespace(snapshot.kube, name):
            output.note(f"there is no namespace {quoted(name)} yet")


def _check_flags(name: str, flags: Flags) -> None:
    with_count = any(map(flags.get, ("model", "min_memory", "nvlink", "same_node")))
    for is_wrong, advice in (
        (not _NAME.fullmatch(name), "NAME takes up to 63 small letters, digits and dashes."),
        (
            sum(map(bool, map(flags.get, ("node", "device", "count")))) != 1,
            "Give one of --node, --device and --count.",
        ),
        (
            with_count and not flags["count"],
            "--model, --min-memory, --nvlink and --same-node go only with --count.",
        ),
        (
            flags["repeat"] and not flags["duration"],
            "With --repeat, say how long each time lasts, such as --for 3h.",
        ),
        (
            flags["duration"] and flags["end"] and not flags["repeat"],
            "Give --until or --for, not both.",
        ),
        (
            flags["duration"]
            and not 0 < (parse_duration(flags["duration"]) or 0) <= MAX_DAYS * DAY,
            f"--for takes a duration of up to {MAX_DAYS} days, such as 3h, 1h30m or 7d.",
        ),
    ):
        if is_wrong:
            raise click.UsageError(advice)


def _whole_uuids(flags: Flags) -> tuple[str, ...]:
    """Whole ones need no cluster, so that a manifest can be written without one."""
    if all(whole := [uuids.canonical(text) for text in flags["device"]]):
        return tuple(dict.fromkeys(filter(None, whole)))
    kube, directory = Kube(flags["kubeconfig"], flags["context"]), Directory()
    tables.nodes(directory).load(kube)
    tables.slices(directory).try_load(kube)
    targets = arguments.find(directory.nodes.values(), flags["device"])
    return tuple(dict.fromkeys(target.uuid for target in targets))


def _of_its_spec(spec: Spec, zone: ZoneInfo) -> Iterator[tuple[str, str]]:
    terms, now = terms_of(spec), time.time()
    yield "keeps", f"{asks_for(spec)}, for {', '.join(spec.namespaces)}"
    for at, (since, until) in enumerate(islice(terms.periods(now), PERIODS_SHOWN)):
        start = in_zone(since, zone) if since else "now"
        end = f"until {in_zone(until, zone)}" if until < math.inf else "with no end"
        yield "" if at else "when", f"from {start}, {end}" + f" ({zone})" * (not at)
    if spec.repeat:
        yield "", "and so on" + (f", until {in_zone(spec.end, zone)}" if spec.end else "")
    lends = "may borrow" if spec.lend else "may not borrow"
    yield "others", f"get {duration(terms.notice_seconds)} of notice, and {lends}"


def _of_its_devices(reservation: Reservation, snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    spec, ledger = reservation.spec, snapshot.ledger
    devices = set(reservation.status.devices or named_devices(ledger.directory, spec))
    if spec.count and not reservation.status.is_in_force:
        yield "devices", f"are chosen {spec.notice} before the start"
    names = sorted({name for uuid in devices for name in ledger.directory.nodes_with(uuid)})
    states = list(filter(None, map(ledger.state, names)))
    for at, node in enumerate(state.node for state in states):
        use = "requests and pins" if node.serves_requests_from(devices) else "pins only"
        here = some_of([uuids.short(uuid) for uuid in devices.intersection(node.devices)])
        yield "" if at else "devices", f"{node.name}: {here} ({use})"
    pods = [p for s in states for p in ledger.pods_on(s.node.name) if is_on(s, p, devices)]
    for at, pod in enumerate(pods):
        role = "an owner" if pod.namespace in spec.namespaces else "no owner, so it gets notice"
        yield "" if at else "on it now", f"{pod.ref}: {role}"
    if devices and not pods:
        yield "on it now", "no pod"


def _print(lines: Iterator[tuple[str, str]]) -> None:
    for label, text in lines:
        click.echo(f"  {label:<11}{printable(text)}")
