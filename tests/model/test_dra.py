"""DRA devices in the ledger and its reports."""

import msgspec
import pytest

from claim_controller.taint_rules import wanted_rules
from gpupin.explain.waiting import waiting_rows
from gpupin.model.allocate.refusals import Code
from gpupin.model.cluster.reasons import Reason
from gpupin.model.cluster.selector_annotations import KIND, MODEL
from gpupin.model.cluster.taints import Taint, TaintRule
from gpupin.model.formats import keys
from gpupin.model.reports.availability import availability
from gpupin.model.reports.gpus import gpu_rows
from gpupin.model.reports.jobs import gpu_pods, job_rows
from gpupin.model.reports.nodes import node_rows
from gpupin.model.reports.view import View
from gpupin.sources.dra import WireClaim, WireSlice
from gpupin.sources.dra.taint_rules import WireTaintRule
from sandbox.hardware import H100, Machine
from tests.builders import GPU, World, gpus, with_claims_for

NODE = Machine("n", uses_dra=True).add(H100, 4).add(H100, slices=["1g.10gb"] * 7)
UUIDS, NAMES = NODE.uuids, list(NODE.dra_devices())
BY_DEFAULT = {"schedulerName": "default-scheduler"}


@pytest.fixture
def world():
    world = World(NODE)
    world.read("n")
    return world


def view(world):
    return View(world.ledger, world.now)


def rooms(world):
    return availability(node_rows(view(world)), None)


def rows(world):
    return {row.uuid: row for row in gpu_rows(view(world))}


def put_claim(world, uid, **fields):
    found = {"metadata": {"uid": uid, "name": uid, "namespace": "team"}, **fields}
    world.ledger.put_claim(uid, msgspec.convert(found, WireClaim).to_model(), world.now)


def allocate(world, uid, positions, pods=()):
    results = [{"driver": keys.DRA_DRIVER, "pool": "n", "device": NAMES[at]} for at in positions]
    users = [{"uid": each} for each in pods]
    put_claim(
        world, uid, status={"allocation": {"devices": {"results": results}}, "reservedFor": users}
    )


def taint_by_driver(world, position, key, value="", effect="NoSchedule"):
    found = NODE.resource_slice()
    (device,) = (each for each in found["spec"]["devices"] if each["name"] == NAMES[position])
    device["taints"] = [{"key": key, "value": value, "effect": effect}]
    world.ledger.directory.put_slice(msgspec.convert(found, WireSlice).to_model())


def put_rule(world, selector, key="maintenance", effect="NoSchedule"):
    spec = {"deviceSelector": selector, "taint": {"key": key, "effect": effect}}
    found = msgspec.convert({"metadata": {"name": "rule"}, "spec": spec}, WireTaintRule)
    world.ledger.directory.put_taint_rule("rule", found.to_model())


def why(world):
    (row,) = waiting_rows(view(world), world.cluster)
    return " ".join(reason.cause for reason in row.reasons)


@pytest.mark.parametrize("resource", [GPU, "nvidia.com/mig-1g.10gb", "nvidia.com/renamed"])
@pytest.mark.parametrize("is_mapped", [False, True])
def test_the_extender_never_lets_a_dra_node_serve_a_limit(world, resource, is_mapped):
    world.ledger.directory.put_device_class("class", resource if is_mapped else None)
    outcome = world.allocate("n", gpus=1, resource=resource)
    is_known = is_mapped or "renamed" not in resource
    assert outcome.code is (Code.ONLY_DRA if is_known else Code.NO_SUCH_RESOURCE)


def test_whole_gpus_and_slices_are_apart_and_each_says_how_to_ask_for_it(world):
    found = {
        name: (room.limit, room.total, room.largest, list(room.kinds))
        for name, room in rooms(world).items()
    }
    assert found == {
        "gpu.nvidia.com": (GPU, 4, 4, ["whole"]),
        "mig.nvidia.com/1g.10gb": ("nvidia.com/mig-1g.10gb", 7, 7, ["slice"]),
    }
    assert rooms(world)["gpu.nvidia.com"].kinds["whole"].annotations == {KIND: "whole"}


@pytest.mark.parametrize(
    ("key", "value", "effect", "state", "cause"),
    [
        (keys.DRA_XID_TAINT, "79", "NoSchedule", "sick", "XID 79, fell off the bus"),
        (keys.DRA_XID_TAINT, "999", "NoSchedule", "sick", "XID 999"),
        (keys.DRA_XID_TAINT, "31", "None", "free", ""),
        (keys.DRA_LOST_TAINT, "", "NoSchedule", "sick", "has lost it"),
        ("gpu.nvidia.com/new", "", "NoExecute", "device-tainted", ""),
    ],
)
def test_a_taint_of_the_driver_shows(world, key, value, effect, state, cause):
    taint_by_driver(world, 0, key, value, effect)
    row = rows(world)[UUIDS[0]]
    assert (row.state, rooms(world)["gpu.nvidia.com"].total) == (state, 3 + (state == "free"))
    assert row.fault.cause.endswith(cause) if cause else row.fault is None


def test_an_xid_of_one_slice_makes_all_of_its_card_sick(world):
    taint_by_driver(world, 4, keys.DRA_XID_TAINT, "79")
    assert [rows(world)[uuid].state for uuid in UUIDS] == ["free"] * 4 + ["sick"] * 7


@pytest.mark.parametrize(
    ("selector", "tainted"),
    [
        ({"driver": keys.DRA_DRIVER, "pool": "n", "device": "gpu-1"}, 1),
        ({"pool": "n"}, 11),
        ({}, 11),
        ({"deviceClassName": keys.DRA_MIG_CLASS}, 7),
        ({"pool": "other"}, 0),
        ({"driver": "nic.example.com"}, 0),
        (None, 0),
    ],
)
def test_an_admins_taint_rule_counts_until_it_is_deleted(world, selector, tainted):
    put_rule(world, selector)
    assert sum(room.total for room in rooms(world).values()) == 11 - tainted
    assert sum(row.taints == ["maintenance"] for row in rows(world).values()) == tainted
    world.ledger.directory.put_taint_rule("rule", None)
    assert sum(room.total for room in rooms(world).values()) == 11


def test_claims_that_share_a_device_both_hold_it(world):
    for name in ("one", "two"):
        world.run(name, "n", resourceClaims=[{"name": "gpu"}])
        allocate(world, f"of-{name}", [0], [name])
    assert rows(world)[UUIDS[0]].holders == ["team/one", "team/two"]
    world.ledger.put_claim("of-two", None, world.now)
    assert rows(world)[UUIDS[0]].holders == ["team/one"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (with_claims_for(2), "1 node has too few free nvidia.com/gpu."),
        (with_claims_for(5), "1 node has too few nvidia.com/gpu even when empty."),
        (with_claims_for(1, {MODEL: "L4"}), "too few nvidia.com/gpu that match gpupin.io/model"),
        (with_claims_for(1), "too few free nvidia.com/gpu (some are tainted)."),
        (with_claims_for(1, resource="nvidia.com/mig-2g.20gb"), "mig-2g.20gb, and no node has any"),
        (with_claims_for(1) | {"resourceClaims": [{"name": "c"}]}, "has not been created yet"),
        ({"gpus": 1}, "only DRA devices"),
        ({"gpus": 1, **BY_DEFAULT}, "only DRA devices"),
    ],
)
def test_a_pod_that_waits_for_dra_devices_is_listed_with_the_reason(world, fields, cause):
    allocate(world, "theirs", [0, 1, 2])
    put_rule(world, {"device": NAMES[3]})
    world.pend("waits", **fields)
    assert cause in why(world)
    (job,) = job_rows(view(world), gpu_pods(view(world)))
    assert job.gpus == sum(job.resources.values()) > 0


def test_a_limit_that_a_device_class_maps_waits_for_free_devices(world):
    world.ledger.directory.put_device_class(keys.DRA_GPU_CLASS, GPU)
    world.pend("waits", gpus=2, **BY_DEFAULT)
    assert "has the GPUs" in why(world)
    allocate(world, "theirs", [0, 1, 2])
    assert why(world) == "1 node has too few free nvidia.com/gpu."


@pytest.mark.parametrize(("device_class", "listed"), [(keys.DRA_GPU_CLASS, 1), ("nic", 0)])
def test_a_pod_that_waits_for_a_gpu_claim_of_its_own_is_listed(world, device_class, listed):
    world.pend("waits", resourceClaims=[{"name": "c", "resourceClaimName": "mine"}], **BY_DEFAULT)
    request = {"exactly": {"deviceClassName": device_class, "count": 2}}
    put_claim(world, "mine", spec={"devices": {"requests": [request]}})
    found = [
        (row.resources, row.reasons[0].code) for row in waiting_rows(view(world), world.cluster)
    ]
    assert found == [({keys.DRA_GPU_CLASS: 2}, "claim")] * listed


def test_a_rule_is_wanted_for_each_cordoned_sick_or_busy_device_and_for_no_other(world):
    reserved = {keys.RESERVED: f'{{"{UUIDS[3]}": ["vision"]}}'}
    card = NODE.gpus[4].uuid
    world.add(NODE, annotations={keys.CORDONED: f"{UUIDS[0]},{card}", **reserved})
    world.add(gpus("plugin"), annotations={keys.CORDONED: gpus("plugin").uuids[0]})
    taint_by_driver(world, 1, keys.DRA_XID_TAINT, "79")
    world.read("n", busy=[2])
    wanted = {rule.device: rule.taint.value for rule in wanted_rules(world.ledger)}
    by_card = dict.fromkeys(NAMES[4:], "cordoned")
    assert wanted == {"gpu-0": "cordoned", "gpu-1": "sick", "gpu-2": "outside-use", **by_card}


def test_gpupins_own_taint_keeps_a_pin_waiting_and_is_no_reason_for_itself(world):
    world.read("n", busy=[0])
    (rule,) = wanted_rules(world.ledger)
    assert rule == TaintRule(
        f"gpupin-{UUIDS[0].lower()}",
        Taint(keys.DEVICE_TAINT, "outside-use", "NoSchedule"),
        "n",
        "gpu-0",
    )
    world.ledger.directory.put_taint_rule(rule.name, rule)
    world.pend("pin", pin=UUIDS[0], **with_claims_for(1) | {"annotations": {}})
    assert why(world) == f"{UUIDS[0]} is {Reason.OUTSIDE_USE.meaning.cause}."
    world.read("n")
    assert (list(wanted_rules(world.ledger)), rows(world)[UUIDS[0]].state) == ([], "free")
