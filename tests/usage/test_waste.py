"""Idle jobs, outside use and suspects, in the reports and the metrics."""

import dataclasses
from types import SimpleNamespace

import msgspec
import pytest

from gpupin.errors import PrometheusError
from gpupin.model.cluster.readings import Average
from gpupin.model.formats.period import HOUR
from gpupin.model.formats.processes import Process
from gpupin.model.reports.jobs import by_waste, gpu_pods, job_rows
from gpupin.model.reports.outside_use import outside_use_rows
from gpupin.model.reports.view import View
from gpupin.model.usage.waste import WastedSince
from gpupin.settings import IdleSettings
from gpupin.sources import tables
from gpupin.sources.objects.pods import WirePod
from gpupin.sources.prometheus import waste
from gpupin.sources.prometheus.waste import WasteReader
from sandbox.hardware import Machine
from sandbox.pods import container, pod
from scheduler_ext.metrics.metering import Metering, families
from tests.builders import SHARED, World, gpus
from tests.commands.canned import CannedCluster

A = gpus("a")


def rows(world, **fields):
    view = View(world.ledger, world.now, **fields)
    return list(job_rows(view, gpu_pods(view)))


@pytest.mark.parametrize(
    ("percent", "memory_percent", "idle"),
    [
        (0, 95, True),  # the squatter
        (5, 95, True),
        (6, 50, False),  # a model that is served
        (49, 49, True),
        (50, 10, False),
        (0, None, True),  # a card with no memory series
        (49, None, True),
        (90, None, False),
    ],
)
def test_which_jobs_are_idle(percent, memory_percent, idle):
    world = World(A)
    world.run("job", "a", pin=A.uuids[0])
    world.wait(600)
    (row,) = rows(world, averages={A.uuids[0]: Average(percent, memory_percent)})
    assert (row.idle, row.idle_seconds) == (idle, 600 if idle else None)


def test_a_job_is_not_judged_before_a_whole_window_or_without_all_its_readings():
    world = World(A)
    world.run("half-read", "a", pin=",".join(A.uuids[:2]))
    world.run("unread", "a", pin=A.uuids[2])
    world.wait(600)
    world.run("young", "a", pin=A.uuids[3])
    averages = dict.fromkeys([A.uuids[0], A.uuids[3]], Average(0, 0))
    assert [(row.idle, row.average_percent) for row in rows(world, averages=averages)] == [
        (False, None)
    ] * 3


@pytest.fixture
def wasteful():
    """Ten hours in: a view of three idle jobs, and one that works."""
    machine = gpus("a", 5)
    world, uuids = World(machine), machine.uuids
    world.run("two-gpus", "a", pin=",".join(uuids[:2]))
    world.run("shares", "a", pin=uuids[2], annotations=SHARED)
    world.run("works", "a", pin=uuids[3])
    world.wait(9 * HOUR)
    world.run("newcomer", "a", pin=uuids[2], annotations=SHARED, namespace="other")
    world.wait(HOUR)
    averages = dict(zip(uuids, [Average(p, 10) for p in (20, 30, 0, 90)], strict=False))
    ages = dict(zip(uuids, (5, 4, 8), strict=False))
    since = WastedSince({uuid: world.now - hours * HOUR for uuid, hours in ages.items()})
    return View(world.ledger, world.now, averages=averages, since=since)


def test_idle_jobs_are_sorted_by_the_gpu_hours_that_they_held_and_did_not_use(wasteful):
    found = by_waste(job_rows(wasteful, gpu_pods(wasteful)))
    assert [(row.name, row.idle_seconds / HOUR, row.wasted_gpu_hours) for row in found] == [
        ("two-gpus", 4, 4 * (0.8 + 0.7)),
        ("shares", 8, 8 * 0.5),
        ("newcomer", 1, 0.5),  # its device was idle before it came
    ]


def test_the_metrics_add_those_up_by_namespace_and_name_no_pod(wasteful):
    samples = [sample for family in families(wasteful) for sample in family.samples]
    assert {(s.name, s.labels["namespace"]): s.value for s in samples if "idle" in s.name} == {
        ("gpupin_idle_jobs", "team"): 2,
        ("gpupin_idle_jobs", "other"): 1,
        ("gpupin_idle_wasted_gpu_seconds", "team"): 10 * HOUR,
        ("gpupin_idle_wasted_gpu_seconds", "other"): 0.5 * HOUR,
    }
    assert "newcomer" not in repr(samples)


@pytest.mark.parametrize(
    ("loading", "is_behind", "exports"),
    [(None, False, True), ("no", False, False), (None, True, False)],
)
def test_an_extender_exports_usage_only_while_it_knows_the_cluster(loading, is_behind, exports):
    feed = SimpleNamespace(loading=lambda: loading, is_behind=lambda: is_behind)
    reader = WasteReader(World(A).ledger, None, IdleSettings())
    assert bool(list(Metering(feed, reader).collect())) == exports


def watch(world, manifest, node="a", **metadata):
    manifest["metadata"] |= {"uid": manifest["metadata"]["name"], "namespace": "team", **metadata}
    manifest["spec"]["nodeName"] = node
    tables.pods(world.ledger).put(msgspec.convert(manifest, WirePod))


def test_pods_that_see_gpus_by_all_or_by_index_are_suspects_and_hold_nothing():
    world = World(A, Machine("cpu-only"))
    nri = {"nvidia.cdi.k8s.io/container.main": "nvidia.com/gpu=all"}
    watch(world, pod("all", pin="all"))
    watch(world, pod("index", pin="0,1"))
    watch(world, pod("init", initContainers=[container("first", pin="0:1")]))
    watch(world, pod("nri", annotations=nri))
    watch(world, pod("none", pin="void"))
    watch(world, pod("no-gpus-there", pin="all"), node="cpu-only")
    watch(world, pod("waits", pin="all"), node=None)
    owner = {"kind": "DaemonSet", "name": "exporter", "controller": True}
    watch(world, pod("exporter", pin="all"), ownerReferences=[owner])
    assert {row.name: (row.suspect, row.gpus) for row in rows(world)} == {
        "all": ("all", 0),
        "index": ("0,1", 0),
        "init": ("0:1", 0),
        "nri": ("nvidia.com/gpu=all", 0),
    }
    assert world.free("a") == 4


def test_a_request_that_sees_all_is_one_row_and_a_suspect_that_ends_is_none():
    world = World(A)
    watch(world, pod("both", pin="all", gpus=1))
    watch(world, pod("ends", pin="all"))
    assert sorted(set(world.ledger.pod_uids())) == ["both", "ends"]
    watch(world, pod("ends", pin="all") | {"status": {"phase": "Succeeded"}})
    assert [(row.name, row.suspect, row.gpus) for row in rows(world)] == [("both", "all", 1)]


def test_jobs_and_doctor_name_a_suspect():
    cluster = CannedCluster()
    cluster.add_node(A)
    assert not [line for line in cluster.findings() if "do not hold" in line]
    cluster.add(pod("debug", pin="0,1", nodeName="a"))
    assert 'suspect: sees "0,1"' in cluster.run("jobs").stdout
    (line,) = (line for line in cluster.findings() if "do not hold" in line)
    assert line.startswith("warn")
    assert 'team/debug (on a, by "0,1")' in line


def test_outside_use_has_its_time_its_processes_and_the_suspects_that_the_viewer_may_see():
    world = World(A, gpus("b"))
    watch(world, pod("mine", pin="all"))
    watch(world, pod("secret", pin="0"), namespace="theirs")
    watch(world, pod("elsewhere", pin="all"), node="b")
    world.read("a", busy=[1])
    since, processes = WastedSince(outside_use={A.uuids[1]: 17}), [Process(4242, "miner")]
    view = View(world.ledger, world.now, since=since, may_see="team".__eq__)
    view.processes = {A.uuids[1]: processes}
    (row,) = outside_use_rows(view)
    assert (row.uuid, row.since, row.processes) == (A.uuids[1], 17, None)
    (for_an_admin,) = outside_use_rows(dataclasses.replace(view, may_see=lambda namespace: True))
    assert for_an_admin.processes == processes
    assert row.suspects == ["team/mine", None]


class Past:
    """Stands for Prometheus, and notes which devices it is asked about."""

    def __init__(self):
        self.idle, self.asked, self.is_down = {}, [], False

    def averages(self, seconds):
        return {uuid: Average(0 if uuid in self.idle else 90, 90) for uuid in A.uuids}.items()

    def idle_since(self, devices, now):
        if self.is_down:
            raise PrometheusError("no answer")
        self.asked += [device.uuid for device in devices]
        return {device.uuid: self.idle[device.uuid] for device in devices}

    def outside_since(self, devices, now):
        return {}


def test_a_held_device_is_looked_up_once_for_each_time_that_it_turns_idle(monkeypatch):
    world, past, uuid = World(A), Past(), A.uuids[0]
    monkeypatch.setattr(waste, "LookBack", lambda *settings: past)
    world.run("job", "a", pin=uuid)
    reader, seen = WasteReader(world.ledger, past, IdleSettings()), []
    for past.idle in ({uuid: 1, A.uuids[1]: 1}, {uuid: 1}, {}, {uuid: 2}):
        reader.refresh()
        seen.append(reader.since.idle.get(uuid))
    assert (seen, past.asked) == ([1, 1, None, 2], [uuid, uuid])

    past.is_down = True
    reader.refresh()
    assert reader.problem == "jobs may have been idle for longer than is shown: no answer"
    assert reader.since.idle == {uuid: 2}
    assert [row.idle for row in job_rows(reader.view(), gpu_pods(reader.view()))] == [True]
