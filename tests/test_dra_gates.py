"""A cluster of DRA nodes with the features that later versions of Kubernetes have by default.

It is a sandbox of its own, since feature gates are set when the control plane starts.
"""

import itertools

import pytest

from gpupin.model.formats import keys
from gpupin.sources import dra
from gpupin.sources.dra import taint_rules
from sandbox.cluster import Sandbox
from sandbox.control_plane import HAS_DRA
from sandbox.pods import container, pod
from sandbox.processes import wait_for
from tests.builders import gpus
from tests.e2e.accounts import try_as
from tests.e2e.cluster import Cluster, burst

pytestmark = pytest.mark.skipif(not HAS_DRA, reason="resource.k8s.io/v1 came with Kubernetes 1.34")

NODE = gpus("dra", 8, uses_dra=True)
GATES = ("DRAExtendedResource", "DRADeviceTaints", "DRAConsumableCapacity")
VALUES = {
    "injection": "dra",
    "dra": {"taintRules": True},
    "agent": {"enabled": False},
    "dashboard": {"enabled": False},
}
TOLERANT = {"tolerations": [{"operator": "Exists"}]}
numbers = itertools.count()


@pytest.fixture(scope="module")
def any_cluster():
    with Sandbox([NODE], feature_gates=GATES) as sandbox:
        yield Cluster(sandbox)


@pytest.fixture
def cluster(any_cluster):
    any_cluster.configure(VALUES)
    yield any_cluster
    assert any_cluster.clear() == [], "these devices had two holders"
    wait_for("the claims to go", lambda: not any_cluster.kube.items(dra.CLAIMS))


@pytest.fixture
def team(cluster):
    cluster.namespaces.append(cluster.sandbox.namespace(f"team-{next(numbers)}"))
    return cluster.namespaces[-1]


def held(cluster):
    workloads = list(cluster.sandbox.kubelets.workloads.values())
    return sorted(uuid for each in workloads for uuid in (*each.pinned, *each.picked))


def rules(cluster):
    found = cluster.kube.items(taint_rules.path_of(taint_rules.served_version(cluster.kube)))
    return {r["spec"]["deviceSelector"]["device"]: r["spec"]["taint"]["value"] for r in found}


def edit_slice(cluster, position, **fields):
    def write(devices):
        cluster.kube.patch(f"{dra.SLICES}/{NODE.name}", {"spec": {"devices": devices}})

    devices = NODE.resource_slice()["spec"]["devices"]
    cluster.cleanup.callback(write, devices)
    write([each | fields if each["name"] == f"gpu-{position}" else each for each in devices])


def with_claim(cluster, team, name, **fields):
    request = {"name": "gpu", "exactly": {"deviceClassName": keys.DRA_GPU_CLASS, **fields}}
    template = {"metadata": {"name": name}, "spec": {"spec": {"devices": {"requests": [request]}}}}
    path = f"{dra.API}/namespaces/{team.name}/resourceclaimtemplates"
    cluster.kube.create(path, template)
    cluster.cleanup.callback(cluster.kube.delete, f"{path}/{name}")
    containers = [container(resources={"claims": [{"name": "gpu"}]})]
    claims = [{"name": "gpu", "resourceClaimTemplateName": name}]
    return pod(name, containers=containers, resourceClaims=claims, **TOLERANT)


def test_eight_pins_and_eight_plain_pods_get_eight_gpus_that_come_free_at_once(cluster, team):
    team.create(pod("all", gpus=8, **TOLERANT))
    team.wait_until_running("all")
    pins = [pod(f"pin-{n}", pin=uuid) for n, uuid in enumerate(NODE.uuids)]
    plain = [pod(f"plain-{n}", gpus=1, **TOLERANT) for n in range(8)]
    created = burst(team, pins + plain)
    assert {each["spec"]["schedulerName"] for each in created} == {"default-scheduler"}
    assert not any("resourceClaims" in each["spec"] for each in created[8:])
    for each in created:
        team.wait_until_waiting(each["metadata"]["name"], "cannot allocate all claims")
    team.delete("all")
    wait_for("eight pods to run", lambda: len(team.running()) >= 8)
    assert held(cluster) == sorted(NODE.uuids)


def test_gpupins_scheduler_serves_no_limit_from_a_dra_node(cluster, team):
    """As for a pod that an earlier release has sent to it."""
    unchecked = cluster.sandbox.namespace("unchecked", {keys.MODE: "off"})
    cluster.namespaces.append(unchecked)
    unchecked.create(pod(gpus=1, schedulerName=keys.SCHEDULER_NAME, **TOLERANT))
    unchecked.wait_until_waiting("train", "only DRA devices")
    assert "unchecked/train" in cluster.gpupin("doctor").stdout


def test_no_claim_gets_a_cordoned_sick_or_busy_device_until_that_ends(cluster, team):
    cordoned, sick, busy = NODE.uuids[:3]
    cluster.cleanup.callback(cluster.gpupin, "uncordon", cordoned)
    assert "ResourceClaim" not in cluster.gpupin("cordon", cordoned).stderr
    edit_slice(
        cluster, 1, taints=[{"key": keys.DRA_XID_TAINT, "value": "79", "effect": "NoSchedule"}]
    )
    cluster.sandbox.kubelets.outside_use[busy] = 80
    wanted = {"gpu-0": "cordoned", "gpu-1": "sick", "gpu-2": "outside-use"}
    wait_for("the rules", lambda: rules(cluster) == wanted)
    states = {row["uuid"]: row["state"] for row in cluster.report("gpus")["gpus"]}
    assert [states[uuid] for uuid in (cordoned, sick, busy)] == ["cordoned", "sick", "foreign"]

    team.create(pod("plain", gpus=2, **TOLERANT))
    team.create(pod("selects", gpus=2, annotations={"gpupin.io/model": "A100"}))
    team.create(with_claim(cluster, team, "own"))
    wait_for("three pods to run", lambda: len(team.running()) == 3)
    assert held(cluster) == sorted(NODE.uuids[3:])

    team.create(pod("pin", pin=busy))
    team.create(pod("last", gpus=1, **TOLERANT))
    for name, reason in (("pin", "busy outside Kubernetes"), ("last", "some are tainted")):
        team.wait_until_waiting(name, "cannot allocate all claims")
        (explained,) = cluster.report("explain", "-n", team.name, name)["pods"]
        assert reason in explained["nodes"][NODE.name]
    cluster.gpupin("uncordon", cordoned)
    team.wait_until_running("last")
    cluster.sandbox.kubelets.outside_use.clear()
    team.wait_until_running("pin")
    assert rules(cluster) == {"gpu-1": "sick"}


def test_a_cordon_ends_no_pod_and_an_exporter_starts_once_doctor_is_content(cluster, team):
    team.create(pod("holder", pin=NODE.uuids[0]))
    team.wait_until_running("holder")
    cluster.cleanup.callback(cluster.gpupin, "uncordon", NODE.uuids[0])
    cluster.gpupin("cordon", NODE.uuids[0])
    wait_for("the rule", lambda: rules(cluster) == {"gpu-0": "cordoned"})

    cluster.sandbox.namespace(team.name, {"resource.kubernetes.io/admin-access": "true"})
    sees_all = {"adminAccess": True, "allocationMode": "All"}
    tolerations = [{"key": keys.DEVICE_TAINT, "operator": "Exists"}]
    team.create(with_claim(cluster, team, "tolerant", tolerations=tolerations, **sees_all))
    team.wait_until_running("tolerant")
    assert "admin access" not in cluster.gpupin("doctor").stdout
    team.create(with_claim(cluster, team, "stock", **sees_all))
    team.wait_until_waiting("stock", "cannot allocate all claims")
    doctor = cluster.gpupin("doctor")
    assert (doctor.exit_code, f"{team.name}/stock" in doctor.stdout) == (1, True)
    assert "deletionTimestamp" not in team.get("holder")["metadata"]


def test_claims_that_share_a_device_by_its_capacity_both_hold_it(cluster, team):
    edit_slice(cluster, 0, allowMultipleAllocations=True)
    selectors = dra.claim_spec(NODE.uuids[0])["devices"]["requests"][0]["exactly"]["selectors"]
    part = {"selectors": selectors, "capacity": {"requests": {"memory": "1Gi"}}}
    burst(team, [with_claim(cluster, team, name, **part) for name in ("one", "two")])
    wait_for("both to run", lambda: len(team.running()) == 2)
    holders = cluster.report("gpus")["gpus"][0]["holders"]
    assert sorted(holders) == [f"{team.name}/one", f"{team.name}/two"]
    cluster.sandbox.kubelets.double_booked.clear()


def test_the_controller_may_write_only_its_own_kind_of_rule(cluster):
    own_name = dra.claim_name(NODE.uuids[0])

    def refusal(name=own_name, effect="NoSchedule", device="gpu-0"):
        taint = {"key": keys.DEVICE_TAINT, "effect": effect}
        selector = {"driver": keys.DRA_DRIVER, "pool": NODE.name, "device": device}
        header = {"apiVersion": taint_rules.served_version(cluster.kube), "kind": "DeviceTaintRule"}
        rule = {"metadata": {"name": name}, "spec": {"deviceSelector": selector, "taint": taint}}
        return try_as(cluster, "claims", "create", "-f-", stdin=header | rule)

    assert "only its own" not in refusal()
    for change in ({"effect": "NoExecute"}, {"name": "theirs"}, {"device": None}):
        assert "only its own NoSchedule taints" in refusal(**change)


def test_an_uninstall_removes_the_rules(cluster):
    cluster.gpupin("cordon", NODE.uuids[0])
    wait_for("the rule", lambda: rules(cluster) == {"gpu-0": "cordoned"})
    cluster.uninstall()
    wait_for("the rule to go", lambda: not rules(cluster))
