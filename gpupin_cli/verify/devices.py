"""The checks of which GPUs a container gets. Each returns its summary, or raises `Ended`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec

from gpupin.model.cluster import dra
from gpupin.model.cluster.nodes import CordonNote, Node
from gpupin.model.cluster.selector_annotations import ONE_OF
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.nodes import NODES, WireNode
from gpupin.sources.objects.restrictions import set_cordoned
from gpupin.text import some_of
from gpupin_cli.verify.probes import CHANGE_INJECTION, Probes, Seen, Wish
from gpupin_cli.verify.results import failed, skipped
from gpupin_cli.verify.workspace import wait

CORDON_REASON = "for a minute, by gpupin verify. If that has ended, uncordon it"
SEES_MORE = (
    "The runtime gives containers GPUs that nobody named: look for NVIDIA_VISIBLE_DEVICES=all in "
    "its base spec or in a policy, and for a policy that makes pods privileged."
)
NO_RUNTIME = "If NVIDIA's runtime is not the node's default, set the chart's runtimeClass."
PLUGIN = "Set the device plugin's deviceListStrategy to one that this node's runtime follows."
RELAY = "Run: gpupin relay status"


def no_gpu(probes: Probes) -> str:
    with probes.running("no-gpu", Wish()) as seen:
        if seen.uuids:
            raise failed(f"it sees {len(seen.uuids)} GPU(s)", some_of(seen.uuids), SEES_MORE)
    return "it sees no GPU"


def pin(probes: Probes) -> str:
    uuid = probes.site.pinnable[-1].uuid  # the first is what a runtime's mistake would give
    with probes.running("pin", Wish(pin=uuid)) as seen:
        _require_one_of([uuid], seen, if_none=CHANGE_INJECTION, if_other=CHANGE_INJECTION)
    return "it sees the pinned GPU, and no other"


def request(probes: Probes) -> str:
    with requested(probes, "request"):
        return "it sees one GPU, which no other pod has"


def selector(probes: Probes) -> str:
    """Where the kubelet picks, a selector can only accept all of a node's GPUs."""
    site, row = probes.site, probes.site.requestable[-1]
    can_choose = site.node.follows_assignments or dra.has_only_claimable_devices(site.node)
    accepted = [row.uuid] if can_choose else site.offered_with(row)
    wish = Wish(like=row, annotations={ONE_OF: ",".join(accepted)})
    with probes.running("selector", wish) as seen:
        _require_one_of(
            accepted, seen, if_none=NO_RUNTIME, if_other=RELAY if can_choose else PLUGIN
        )
    return f"it sees {'the one GPU' if can_choose else 'one of the GPUs'} that it selected"


def side_by_side(probes: Probes) -> str:
    """With a relay, a pin beside a request: the case that Kubernetes gets wrong by itself."""
    site = probes.site
    pins = [row.uuid for row in site.requestable if row in site.pinnable and site.node.relay]
    first, second = (
        Wish(pin=pins[0]) if pins else Wish(like=site.requestable[0]),
        Wish(like=site.requestable[0]),
    )
    with probes.running("left", first) as left, probes.running("right", second) as right:
        for seen in (left, right):
            _require_one_of(site.offered_with(site.requestable[0]), seen, CHANGE_INJECTION, PLUGIN)
        if left.uuids == right.uuids:
            raise failed("both see the same GPU", some_of(left.uuids), RELAY if pins else PLUGIN)
    return f"{'a pin and a request' if pins else 'two requests'} see different GPUs"


def cordon(probes: Probes) -> str:
    """Of the GPU that a request has just got, which is the likeliest to go to the next."""
    kube, node = probes.site.snapshot.kube, probes.site.node.name
    with requested(probes, "before-cordon") as seen:
        (uuid,) = seen.uuids
    with _cordoned(kube, node, uuid):
        if not wait(lambda: _is_hidden(_node(kube, node), uuid), probes.timeout):
            raise failed("the relay did not hide the cordoned GPU", uuid, RELAY)
        with requested(probes, "after-cordon") as seen:
            if uuid in seen.uuids:
                raise failed("a request sees the cordoned GPU", uuid, f"{RELAY}. {PLUGIN}")
    return "a request gets another GPU than the cordoned one"


@contextmanager
def requested(probes: Probes, name: str, allocate_mib: int = 0) -> Iterator[Seen]:
    site = probes.site
    with probes.running(name, Wish(like=site.requestable[0], allocate_mib=allocate_mib)) as seen:
        _require_one_of(site.offered_with(site.requestable[0]), seen, NO_RUNTIME, PLUGIN)
        if seen.uuids.isdisjoint(row.uuid for row in site.requestable):  # it may have come free
            _require_unshared(probes, seen)
        yield seen


def _require_one_of(promised: Collection[str], seen: Seen, if_none: str, if_other: str) -> None:
    promised = seen.assigned or promised
    detail = f"promised: {some_of(promised)}; seen: {some_of(seen.uuids) or seen.probe.problem}"
    if not seen.uuids:
        raise failed("it sees no GPU", detail, if_none)
    if len(seen.uuids) > 1:
        raise failed(f"it sees {len(seen.uuids)} GPUs, and was promised one", detail, SEES_MORE)
    if seen.uuids.isdisjoint(promised):
        raise failed("it sees another GPU than it was promised", detail, if_other)


def _require_unshared(probes: Probes, seen: Seen) -> None:
    (row,) = (row for row in probes.look_again().rows if row.uuid in seen.uuids)
    if others := [name for name in row.holders if name and name != seen.pod]:
        remedy = f"Run: gpupin relay enable {row.node}, or set the chart's mixing=forbid."
        raise failed("it sees another pod's GPU", f"{row.uuid}, of {some_of(others)}", remedy)


@contextmanager
def _cordoned(kube: Kube, node: str, uuid: str) -> Iterator[None]:
    """An admin's own cordon of that GPU stays, whether it comes before or meanwhile."""
    if uuid in _node(kube, node).cordoned:
        raise skipped("its GPU was cordoned meanwhile")
    try:
        now = datetime.now(UTC).replace(microsecond=0)
        set_cordoned(kube, node, uuid, CordonNote(now, CORDON_REASON))
        yield
    finally:
        note = _node(kube, node).cordon_notes.get(uuid)
        if note and note.reason == CORDON_REASON:
            set_cordoned(kube, node, uuid, None)


def _node(kube: Kube, name: str) -> Node:
    return msgspec.convert(kube.get(f"{NODES}/{name}"), WireNode).to_model()


def _is_hidden(node: Node, uuid: str) -> bool:
    return any(d.uuid == uuid and d.hidden for d in (node.relay.devices if node.relay else ()))
