import pytest
from msgspec.structs import replace

from gpupin.explain.waiting import waiting_rows
from gpupin.model.cluster.quota import Quota
from gpupin.model.formats.plans import Plan, Plans
from gpupin.model.reports.view import View
from gpupin.model.state.holds import Hold
from sandbox.hardware import device_uuid
from sandbox.pods import container
from tests.builders import GPU, World, gpus

A = gpus("a")
GONE = device_uuid("GPU", "gone")


@pytest.fixture
def world():
    world = World(A, gpus("b"), gpus("c"))
    world.run("pin", "a", pin=A.uuids[0])
    for node in "bc":
        world.run(f"on-{node}", node, gpus=1)
    return world


def rows(world, **fields):
    return list(waiting_rows(View(world.ledger, world.now, **fields), world.cluster))


def causes(world, **fields):
    return [reason.cause for row in rows(world, **fields) for reason in row.reasons]


@pytest.mark.parametrize(
    ("asks", "cause"),
    [
        ({"gpus": 4}, f"3 nodes have too few free {GPU}."),
        ({"pin": A.uuids[0]}, f"{A.uuids[0]} is pinned by another pod."),
        ({"pin": GONE}, f"No node has {GONE}."),
        ({"gpus": 1}, "2 nodes have the GPUs, but no scheduler has tried the pod yet."),
        (
            {"gpus": 1, "annotations": {"gpupin.io/model": "L4"}},
            f'3 nodes have too few {GPU} that match gpupin.io/model "L4".',
        ),
        (
            {"gpus": 1, "schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]},
            "Kueue has not admitted it yet.",
        ),
        ({"gpus": 1, "schedulingGates": [{"name": "other"}]}, "It has a scheduling gate."),
    ],
)
def test_a_pod_that_waits_has_a_reason(world, asks, cause):
    world.pend("waits", **asks)
    assert causes(world) == [cause]


def test_a_node_that_has_the_gpus_but_is_cordoned_is_named(world):
    world.add(gpus("d"), unschedulable=True)
    world.pend("large", gpus=4)
    assert causes(world)[1:] == ["1 node has the GPUs, but is cordoned."]
    assert rows(world)[0].resources == {GPU: 4}


def test_the_schedulers_message_shows_only_to_those_who_may_see_the_pod(world):
    tried = replace(world.pend("secret", gpus=1), unschedulable=True, scheduler_message="secret")
    world.ledger.put_pod(tried)
    assert causes(world) == ["2 nodes have the GPUs, so something else is in the way."]
    assert rows(world)[0].scheduler_message == "secret"
    assert "secret" not in repr(rows(world, may_see=lambda namespace: False))


def test_the_pod_in_the_way_is_named_to_those_who_may_see_it(world):
    world.pend("waits", pin=A.uuids[0], namespace="mine")
    assert rows(world)[0].holders == ["team/pin"]
    assert rows(world, may_see="mine".__eq__)[0].holders == [None]


def test_a_hold_stops_only_the_pods_that_come_after_it():
    world = World(A)
    world.run("count", "a", gpus=1)
    world.placement.filter(world.pend("pin", pin=A.uuids[0]), ["a"], world.now)
    world.wait(1)
    world.pend("later", gpus=1)
    world.pend("urgent", gpus=1, priority=10)
    assert [(row.name, row.reasons[0].code) for row in rows(world)] == [
        ("urgent", "not-tried"),
        ("pin", "may-be-in-use"),
        ("later", "held-for-pin"),
    ]


def test_a_preemptor_waits_for_its_victims(world):
    world.pend("urgent", gpus=4)
    world.ledger.hold(Hold("urgent", "b", world.now + 60, preempted=True))
    assert causes(world) == ["The GPUs of pods that are ending on b are kept for it."]
    plan = Plan(node="b", victims=("on-b",), reason="priority", made_at=world.now, wait_until=0)
    world.ledger.replace_plans(Plans(plans={"urgent": plan}))
    assert causes(world) == ["Pods of lower priority on b are being evicted for it."]


def test_a_quota_is_named_only_to_those_who_may_see_the_pod(world):
    world.ledger.quotas.put("uid", Quota("team", "secret", {GPU: 3}))
    world.pend("more", pin=A.uuids[1])
    assert "Its namespace has no room in ResourceQuota secret" in causes(world)[0]
    assert causes(world, may_see=lambda namespace: False) == [
        "Its namespace has no room in its quota."
    ]


def test_a_network_card_beside_its_gpus_does_not_hide_the_real_cause():
    world, limits = World(), {GPU: "1", "nvidia.com/hostdev": "1"}
    world.add(A, offers={GPU: 4, "nvidia.com/hostdev": 2})
    pod = world.pend("new", containers=[container(resources={"limits": limits})])
    world.ledger.put_pod(replace(pod, unschedulable=True))
    assert causes(world) == ["1 node has the GPUs, so something else is in the way."]


def test_a_pod_of_another_scheduler_is_not_given_reasons_that_only_the_extender_enforces(world):
    world.ledger.quotas.put("none", Quota("team", "none", {GPU: 0}))
    world.read("b", busy=[1])
    world.pend("request", gpus=4, schedulerName="volcano")
    assert causes(world) == ["1 node has the GPUs, but no scheduler has tried the pod yet."]
