import msgspec

from gpupin.model.formats import keys
from gpupin.model.reports.alerts import alerts
from gpupin.model.reports.availability import availability
from gpupin.model.reports.gpus import gpu_rows
from gpupin.model.reports.jobs import gpu_pods, job_rows
from gpupin.model.reports.nodes import node_rows
from gpupin.model.reports.view import View
from gpupin.model.waiting.hold_review import review_holds
from gpupin.settings import Mixing
from gpupin.sources.objects.pods import WirePod
from sandbox.hardware import H100, L4, Machine
from sandbox.pods import pod
from tests.builders import GPU, World, gpus

A, B = gpus("a"), Machine("b").add(L4, 4)


def view(world, **fields):
    return View(world.ledger, world.now, **fields)


def room(world, problem=None):
    return availability(node_rows(view(world)), problem)[GPU]


def test_room_is_given_per_resource_and_per_model():
    world = World(A, B)
    world.read("a", busy=[0])
    world.read("b")
    world.run("job", "b", gpus=2)
    found = room(world)
    assert (found.largest, found.total, found.measured) == (3, 5, True)
    assert {model: each.total for model, each in found.models.items()} == {
        "NVIDIA A100-SXM4-40GB": 3,
        "NVIDIA L4": 2,
    }


def test_room_leaves_out_nodes_that_an_ordinary_gpu_pod_cannot_reach():
    world = World(A)
    world.add(gpus("cordoned"), unschedulable=True)
    world.add(gpus("tainted"), taints=[{"key": "team", "effect": "NoSchedule"}])
    world.add(gpus("soft"), taints=[{"key": "team", "effect": "PreferNoSchedule"}])
    assert room(world).total == 8


def test_room_honours_mixing():
    for mixing, total in ((Mixing.FORBID, 0), (Mixing.ALLOW, 3)):
        world = World(A, mixing=mixing)
        world.run("pin", "a", pin=A.uuids[0])
        assert room(world).total == total


def test_a_node_that_is_kept_for_a_waiting_pin_shows_no_room():
    world = World(A)
    world.run("count", "a", gpus=1)
    world.placement.filter(world.pend("pin", pin=A.uuids[0]), ["a"], world.now)
    assert room(world).total == 0


def test_a_figure_without_readings_says_why():
    world = World(A, B)
    world.read("a")
    assert room(world).reason == "Prometheus has no reading of some GPUs on b"
    assert room(world).models["NVIDIA A100-SXM4-40GB"].measured
    assert room(world, "it is down").reason == "it is down"


def test_each_device_has_a_state():
    machine = gpus("n", 6).add(H100, slices=["3g.40gb"])
    uuids = machine.uuids
    world = World(mixing=Mixing.ALLOW)
    world.add(
        machine, annotations={keys.CORDONED: uuids[3], keys.RESERVED: f'{{"{uuids[4]}": ["x"]}}'}
    )
    world.run("pin", "n", pin=uuids[0])
    world.run("count", "n", gpus=1)
    world.read("n", busy=[1, 2], named={1: "count"}, after=60)
    assert [(row.state, row.holders) for row in gpu_rows(view(world))] == [
        ("pinned", ["team/pin"]),
        ("counted", ["team/count"]),
        *((state, []) for state in ("foreign", "cordoned", "reserved", "free", "split", "free")),
    ]


def test_no_device_is_called_free_while_a_request_may_hold_it():
    world = World(A)
    world.run("count", "a", gpus=1)
    assert {row.state for row in gpu_rows(view(world))} == {"maybe-counted"}


def test_names_are_left_out_where_the_viewer_may_not_see_them():
    world = World(A)
    world.run("secret", "a", pin=A.uuids[0], namespace="theirs")
    world.run("mine", "a", pin=A.uuids[0])
    seen = view(world, may_see="team".__eq__)
    shown = repr([*gpu_rows(seen), *job_rows(seen, gpu_pods(seen)), *alerts(world.ledger)])
    assert "team/mine" in shown
    assert "secret" not in shown
    assert "theirs" not in shown


def test_the_schedulers_message_is_not_read():
    world = World(A)
    world.run("request", "a", gpus=1)
    message = "0/1 nodes are available: 1 node(s) had untolerated taint {GPU-firmware: old}."
    condition = {"type": "PodScheduled", "reason": "Unschedulable", "message": message}
    manifest = pod(pin=A.uuids[0]) | {"status": {"conditions": [condition]}}
    world.ledger.put_pod(msgspec.convert(manifest, WirePod).to_model())
    review_holds(world.ledger, world.now)
    assert room(world).total == 3
