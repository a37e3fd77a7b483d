"""The five points of `gpupin demo`."""

import pytest

from gpupin.errors import ApiError
from gpupin.model.formats import keys
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.e2e.cluster import A, B, burst, counts, settled
from webhook.edits.manifest import node_terms


@pytest.mark.parametrize("machine", [A, B], ids=["a", "b"])
def test_a_pinned_pod_gains_affinity_and_lands_on_its_node(team, machine):
    created = team.create(pod(pin=machine.uuids[2]))
    requirement = {"key": keys.UUID_LABEL + machine.uuids[2], "operator": "Exists"}
    assert node_terms(created["spec"]) == [{"matchExpressions": [requirement]}]
    assert team.wait_until_running("train") == machine.name


def test_a_typo_and_devices_on_two_nodes_are_refused_with_the_reason(team):
    with pytest.raises(ApiError, match=f"which no node has.\nDid you mean {A.uuids[0]}"):
        team.create(pod(pin=A.uuids[0][:-3] + "000"))
    with pytest.raises(ApiError, match=r"different nodes: .* is on gpu-a; .* is on gpu-b"):
        team.create(pod(pin=f"{A.uuids[0]},{B.uuids[0]}"))
    assert team.pods() == []


def test_a_second_pin_waits_and_starts_when_the_first_ends(team, new_namespace):
    other = new_namespace()
    team.create(pod("first", pin=A.uuids[0]))
    team.wait_until_running("first")
    other.create(pod("second", pin=A.uuids[0]))
    other.wait_until_waiting("second", "anti-affinity")
    team.finish("first")
    assert other.wait_until_running("second") == A.name


@pytest.mark.parametrize(("busy", "free"), [(A, B), (B, A)], ids=["a", "b"])
def test_a_request_avoids_gpus_that_are_busy_outside_kubernetes(cluster, team, busy, free):
    cluster.busy(busy.uuids[:3])
    team.create(pod(gpus=2))
    assert team.wait_until_running("train") == free.name


def test_a_burst_takes_the_idle_gpus_and_the_rest_follow_when_outside_use_stops(cluster, team):
    cluster.busy(A.uuids + B.uuids[:2])
    burst(team, counts(6))
    cluster.wait_until_full(B)
    placed = settled(team)
    assert (set(placed.values()), cluster.overfilled) == ({B.name}, [])
    for name in {f"job-{number}" for number in range(6)} - placed.keys():
        team.wait_until_waiting(name, "node(s) had too few free nvidia.com/gpu (some are busy")
    cluster.busy([])
    wait_for("the others to be placed", lambda: len(team.running()) == 6)
