"""Lists and watches on the real API server, with odd objects and a busy server."""

import itertools
import json

import msgspec
import pytest

from gpupin.model.formats import keys
from gpupin.sources import dra
from gpupin.sources.kube import client
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.meta import Object
from gpupin.sources.kube.watch import Table, Watch
from gpupin.sources.objects.pods import WirePod
from sandbox.control_plane import HAS_DRA
from sandbox.pods import container, pod
from sandbox.processes import wait_for
from tests.e2e.cluster import A, B
from tests.e2e.wire import FaultyWire

# Go takes the year 0, and Python does not.
UNREADABLE = {"conditions": [{"type": "Odd", "lastTransitionTime": "0000-01-02T00:00:00Z"}]}


def watching(cluster, table, client=None):
    watch = Watch(client or cluster.kube, table).start()
    cluster.cleanup.callback(watch.stop)
    wait_for("the list", lambda: not watch.problem())
    return watch


def names(rows):
    return sorted(row.metadata.name for row in list(rows.values()))


def unscheduled(name, **fields):
    return pod(name, schedulerName="nobody", **fields)


@pytest.mark.skipif(not HAS_DRA, reason=dra.NO_API)
def test_a_claim_that_nests_3000_deep_is_read_all_the_same(cluster, team):
    path, watched, listed = f"{dra.API}/namespaces/{team.name}/resourceclaims", {}, {}
    watch = watching(cluster, Table.of_dict(path, dra.WireClaim, watched))
    spec = dra.claim_spec(A.uuids[0])
    parameters = {"a": msgspec.Raw(b"[" * 3000 + rb'"]}\"["' + b"]" * 3000)}
    spec["devices"]["config"] = [{"opaque": {"driver": keys.DRA_DRIVER, "parameters": parameters}}]
    cluster.kube.create(path, {"metadata": {"name": "deep"}, "spec": spec})
    cluster.cleanup.callback(cluster.kube.delete, path)
    cluster.kube.create(path, {"metadata": {"name": "plain"}, "spec": dra.claim_spec(A.uuids[1])})

    wait_for("both in the watch", lambda: names(watched) == ["deep", "plain"])
    Table.of_dict(path, dra.WireClaim, listed).load(cluster.kube)
    assert (names(listed), watch.problem()) == (["deep", "plain"], None)
    team.create(pod(gpus=1))
    team.wait_until_running("train")
    assert cluster.total('gpupin_skipped_total{source="nesting"}') > 0


def test_an_unreadable_object_keeps_its_last_state_until_it_is_deleted(cluster, team):
    rows = {}
    table = Table.of_dict(team.path, WirePod, rows)
    team.create(unscheduled("odd"))
    watch = watching(cluster, table)
    cluster.kube.patch(f"{team.path}/odd/status", {"status": UNREADABLE})
    assert "1 of the pods cannot be read" in wait_for("the report", watch.unreadable)
    table.load(cluster.kube)
    assert names(rows) == ["odd"]
    cluster.kube.delete(f"{team.path}/odd")
    wait_for("it to go", lambda: not rows and not watch.unreadable())


def test_a_running_pod_that_cannot_be_read_frees_no_gpu_and_stops_no_command(cluster, team):
    team.create(pod("odd", pin=A.uuids[0]))
    team.wait_until_running("odd")
    # The simulated kubelet cannot read it either.
    cluster.cleanup.callback(cluster.kube.delete, f"{team.path}/odd", {"gracePeriodSeconds": 0})
    cluster.kube.patch(f"{team.path}/odd/status", {"status": UNREADABLE})
    wait_for("the count", lambda: cluster.total('gpupin_skipped_total{source="pods"}'))
    wait_for("4 free", lambda: cluster.total('gpupin_free_gpus{resource="nvidia.com/gpu"}') == 4)

    report = cluster.report("nodes")  # which, like a new extender, has never seen it readable
    rows = {row["name"]: (row["free"], row["closed"]) for row in report["nodes"]}
    assert (rows[A.name], rows[B.name]) == ((0, "has a pod that gpupin cannot read"), (4, None))
    assert "1 of the pods cannot be read" in str(report["notes"])
    assert f"pod {team.name}/odd cannot be read" in cluster.gpupin("doctor").stdout
    team.create(pod("other", gpus=1))
    assert team.wait_until_running("other") == B.name


def test_a_fault_of_ours_on_one_object_costs_only_that_object(cluster, team):
    rows = {}

    def put(found):
        rows[found.key] = 1 // (found.key != "b")

    for name in "abc":
        team.create(unscheduled(name))
    table = Table(team.path, Object, put, rows.pop, rows.keys)
    table.load(cluster.kube)
    assert (sorted(rows), table.unreadable) == (["a", "c"], {"b"})


def test_pages_shrink_where_objects_are_large(cluster, team, monkeypatch):
    monkeypatch.setattr(client, "MAX_PAGE_BYTES", 300_000)
    sizes = {f"pod-{number:02}": 400_000 if number == 5 else 50_000 for number in range(20)}
    for name, size in sizes.items():
        team.create(unscheduled(name, containers=[container(args=["x" * size])]))
    pages = [page.items for page in cluster.kube.pages(team.path)]
    assert [json.loads(bytes(raw))["metadata"]["name"] for page in pages for raw in page] == [
        *sizes
    ]
    assert all(len(page) == 1 or sum(map(len, page)) < 300_000 for page in pages)


def test_after_a_429_a_watch_waits_as_told_and_does_not_list_again(cluster, team):
    wire, rows = FaultyWire(cluster, cluster.sandbox.plane.kubeconfig), {}
    wire.throttled = b"watch=true"
    watch = Watch(Kube(str(wire.kubeconfig)), Table.of_dict(team.path, Object, rows)).start()
    cluster.cleanup.callback(watch.stop)
    wait_for("a second try", lambda: wire.count(b"watch=true") >= 2)
    wire.throttled = None
    team.create(unscheduled("late"))
    wait_for("the pod", lambda: names(rows) == ["late"])
    tries = [at for at, line in wire.seen if b"watch=true" in line]
    assert min(later - earlier for earlier, later in itertools.pairwise(tries)) >= 1
    assert wire.count(b"limit=") == 1
