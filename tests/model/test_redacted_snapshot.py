"""A ledger that is filled from the dashboard's documents answers as the dashboard's own does."""

import msgspec
import pytest
from msgspec.structs import replace

from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.readings import Reading
from gpupin.model.formats import keys
from gpupin.model.reports import redacted_snapshot
from gpupin.model.reports.gpus import gpu_rows
from gpupin.model.reports.nodes import node_rows
from gpupin.model.reports.view import View
from gpupin.model.state.ledger import Ledger
from gpupin.model.usage.waste import WastedSince
from gpupin.settings import LedgerSettings
from sandbox.hardware import H100, Machine
from tests.builders import World, gpus, in_pairs, with_relay

A, LINKED, RELAYED = gpus("gpu-a"), in_pairs(gpus("linked")), gpus("relayed")
MIG = Machine("mig").add(H100, slices=["3g.40gb", "1g.10gb"])
ALIASES = {"team": "alias-1", "secret-lab": "alias-2"}


@pytest.fixture
def world():
    world = World(A, MIG)
    reserved = msgspec.json.encode({LINKED.uuids[3]: list(ALIASES)}).decode()
    world.add(LINKED, annotations={keys.RESERVED: reserved}, labels={"owner": "secret-label"})
    world.add(RELAYED, **with_relay(RELAYED, keys.EXACT_MODE, {0: {"holders": ("uid-1",)}}))
    world.read(A.name, busy=[3])
    world.run("secret-held", RELAYED.name, gpus=1, uid="uid-1", namespace="secret-lab")
    world.run("secret-named", A.name, gpus=1, uid="uid-2")
    world.run("secret-pin", MIG.name, pin=MIG.uuids[1], uid="uid-3")
    waiting = world.pod("secret", gpus=2, uid="uid-4", annotations={"gpupin.io/model": "L4"})
    world.ledger.put_pod(replace(waiting, owner="Job/secret", scheduler_message="secret"))
    world.read(A.name, busy=[1, 3], named={1: "secret-named"}, after=50)
    return world


def documents(world):
    ledger, now = world.ledger, world.now
    nodes = list(redacted_snapshot.readings_of(ledger))
    readings = redacted_snapshot.Readings(now, nodes, None, [], 600, {}, WastedSince())
    return [
        msgspec.json.encode(d)
        for d in (redacted_snapshot.objects_of(ledger, ALIASES, now), readings)
    ]


def copy_of(world):
    kinds = (redacted_snapshot.Objects, redacted_snapshot.Readings)
    objects, readings = map(msgspec.convert, map(msgspec.json.decode, documents(world)), kinds)
    ledger = Ledger(LedgerSettings())
    redacted_snapshot.put_nodes(ledger, objects, {"alias-1": "team"})
    ledger.put_pod(world.ledger.placed_pod("uid-3"))
    redacted_snapshot.put_other_pods(ledger, objects)
    redacted_snapshot.put_readings(ledger, readings)
    return View(ledger, readings.now, may_see=redacted_snapshot.is_named)


def test_no_name_leaves_the_dashboard(world):
    for document in documents(world):
        assert b"gpu-a" in document
        assert b"secret" not in document
        assert b"team" not in document


def test_the_copy_gives_the_same_answers_with_the_users_own_names(world):
    original, copy = View(world.ledger, world.now), copy_of(world)
    assert list(node_rows(copy)) == list(node_rows(original))
    rows = {row.uuid: row for row in gpu_rows(copy)}
    assert [row.state for row in rows.values()] == [row.state for row in gpu_rows(original)]
    assert [rows[uuid].state for uuid in A.uuids] == ["free", "counted", "free", "foreign"]
    assert rows[A.uuids[1]].holders == [None]
    assert rows[MIG.uuids[1]].holders == ["team/secret-pin"]
    assert rows[LINKED.uuids[3]].reserved_for == ["team"]
    assert copy.ledger.directory.nodes[LINKED.name].topology.all_nvlinked([0, 1])


def test_a_new_field_does_not_become_public_unnoticed():
    """Nodes and readings are passed on whole. If a new field holds a name, blank it first."""
    assert set(Node.__struct_fields__) == {
        *("name", "devices", "offers", "other_resources", "has_inventory", "cordoned", "reserved"),
        *("product", "mig_strategy", "relay", "relay_label", "topology", "unschedulable", "ready"),
        *("taints", "gpu_taints", "labels", "problems", "cordon_notes", "signals", "recoveries"),
        *("replaced_by", "last_relay_status", "uses_mps", "unidentified", "empty_mib"),
        *("reservations", "mapped_resources"),
    }
    assert set(Reading.__struct_fields__) == {
        *("gpu_uuid", "gpu_instance", "sampled_at", "memory_mib", "percent", "pods", "host"),
        *("model", "profile", "signals", "empty_mib", "lowest_mib"),
    }
