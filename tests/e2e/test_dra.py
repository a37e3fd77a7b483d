from datetime import timedelta

import pytest

from certs.files import write_mutual_tls
from gpupin.model import keys
from gpupin.sources import dra
from sandbox.control_plane import HAS_DRA
from sandbox.hardware import H100, Machine
from sandbox.pods import container, pod
from sandbox.processes import wait_for
from tests.builders import GPU, SHARED, gpus
from tests.e2e.accounts import try_as
from tests.e2e.cluster import MACHINES, A, burst, http, settled

NODE = gpus("dra", uses_dra=True)
SLICES = Machine("dra-mig", uses_dra=True).add(H100, slices=["3g.40gb", "1g.10gb"])
# No agent runs on the DRA nodes.
OTHERS = {"key": keys.HOSTNAME_LABEL, "operator": "In", "values": [m.name for m in MACHINES]}
TERMS = {"nodeSelectorTerms": [{"matchExpressions": [OTHERS]}]}
NO_AGENT = {
    "agent": {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": TERMS}}
    }
}
VALUES = {"injection": "dra", **NO_AGENT}

needs_dra = pytest.mark.skipif(not HAS_DRA, reason="resource.k8s.io/v1 came with Kubernetes 1.34")


@pytest.fixture(scope="module")
def dra_nodes(any_cluster):
    any_cluster.configure(NO_AGENT)
    for machine in (NODE, SLICES):
        any_cluster.sandbox.add(machine)
    yield
    for machine in (NODE, SLICES):
        any_cluster.sandbox.remove(machine)


@pytest.fixture
def claimants(cluster, team):
    """Four pods that ask DRA for any GPU, with no word of gpupin."""
    request = {"name": "gpu", "exactly": {"deviceClassName": keys.DRA_GPU_CLASS}}
    template = {"metadata": {"name": "any"}, "spec": {"spec": {"devices": {"requests": [request]}}}}
    cluster.kube.create(f"{dra.API}/namespaces/{team.name}/resourceclaimtemplates", template)
    fields = {
        "containers": [container(resources={"claims": [{"name": "gpu"}]})],
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "any"}],
        "tolerations": [{"operator": "Exists"}],
    }
    return [pod(f"claim-{number}", **fields) for number in range(4)]


def devices_in_use(cluster):
    return sorted(
        u for w in list(cluster.sandbox.kubelets.workloads.values()) for u in (*w.pinned, *w.picked)
    )


def ours(cluster, namespace):
    paths = (
        f"{dra.API}/namespaces/{namespace.name}/{kind}"
        for kind in ("resourceclaims", "resourceclaimtemplates")
    )
    return [found for path in paths for found in cluster.kube.items(path)]


def test_without_the_api_or_a_driver_it_says_so_and_is_not_ready(any_cluster, tmp_path):
    write_mutual_tls(tmp_path, ["127.0.0.1"], timedelta(days=1))
    files = ("--tls-cert", tmp_path / "tls.crt", "--tls-key", tmp_path / "tls.key")
    reason = "no node has a gpu.nvidia.com ResourceSlice" if HAS_DRA else dra.NO_API
    with any_cluster.cleanup:
        url = any_cluster.serve("webhook", "--injection=dra", *files, scheme="https")

        def readiness():
            return http("GET", f"{url}/readyz", verify=str(tmp_path / "ca.crt"))

        wait_for("the reason", lambda: reason in readiness().text)
        assert readiness().status_code == 503
    assert reason in any_cluster.gpupin("doctor", "--injection=dra").stdout


@needs_dra
@pytest.mark.usefixtures("dra_nodes")
class TestOnDraNodes:
    def test_two_pins_and_four_claims_at_once_use_every_gpu_once(self, cluster, team, claimants):
        burst(team, [pod(f"pin-{n}", pin=NODE.uuids[2]) for n in range(2)] + claimants)
        wait_for("four pods to run", lambda: len(team.running()) >= 4)
        assert devices_in_use(cluster) == sorted(NODE.uuids)

    def test_a_pin_that_is_there_first_runs_beside_three_claims(self, cluster, team, claimants):
        team.create(pod("pin-0", pin=NODE.uuids[0]))
        assert team.wait_until_running("pin-0") == NODE.name
        burst(team, [pod("pin-1", pin=NODE.uuids[0]), *claimants])
        wait_for("four pods to run", lambda: len(team.running()) >= 4)
        assert sorted(name[:5] for name in settled(team)) == ["claim", "claim", "claim", "pin-0"]
        assert devices_in_use(cluster) == sorted(NODE.uuids)

    def test_a_waiting_pin_starts_when_the_holder_ends_and_nothing_is_left(self, cluster, team):
        team.create(pod("first", pin=SLICES.uuids[1], gpus=1))
        assert team.wait_until_running("first") == SLICES.name
        team.create(pod("second", pin=SLICES.uuids[1]))
        team.wait_until_waiting("second", "cannot allocate all claims")
        team.finish("first")
        team.wait_until_running("second")
        team.clear()
        wait_for("the clean-up", lambda: not ours(cluster, team))

    def test_the_controller_may_delete_only_the_claims_for_pins(self, cluster, team):
        path = f"{dra.API}/namespaces/{team.name}/resourceclaims"
        spec = dra.claim_spec(NODE.uuids[0])
        cluster.cleanup.callback(cluster.kube.delete, path)
        for name, labels in (
            ("theirs", {keys.CLAIMS_LABEL: "true"}),
            (dra.claim_name(NODE.uuids[0]), {}),
        ):
            cluster.kube.create(path, {"metadata": {"name": name, "labels": labels}, "spec": spec})
            refusal = try_as(cluster, "claims", "-n", team.name, "delete", "resourceclaim", name)
            assert "only the claims for pins" in refusal

    def test_shared_pins_share_within_a_namespace_and_wait_across(
        self, cluster, team, new_namespace
    ):
        other = new_namespace()
        burst(team, [pod(name, pin=NODE.uuids[0], annotations=SHARED) for name in ("one", "two")])
        wait_for("both to run", lambda: len(team.running()) == 2)
        assert len(ours(cluster, team)) == 1
        other.create(pod(pin=NODE.uuids[0], annotations=SHARED))
        other.wait_until_waiting("train", "cannot allocate all claims")
        team.clear()
        assert other.wait_until_running("train") == NODE.name
        wait_for("the clean-up", lambda: not ours(cluster, team))

    def test_the_views_are_right_with_both_kinds_of_node(self, cluster, team, claimants):
        team.create(pod("by-claim", pin=NODE.uuids[3]))
        team.wait_until_running("by-claim")
        burst(team, [claimants[0], pod("by-label", pin=A.uuids[0])])
        wait_for("all to run", lambda: len(team.running()) == 3)

        free = {name: room["total"] for name, room in cluster.report("free")["resources"].items()}
        assert (free[keys.DRA_GPU_CLASS], free[GPU], free["mig.nvidia.com/3g.40gb"]) == (2, 4, 1)
        states = sorted(row["state"] for row in cluster.report("gpus", "--node", NODE.name)["gpus"])
        assert states == ["counted", "free", "free", "pinned"]
        jobs = cluster.report("jobs", "-n", team.name)["jobs"]
        assert {job["name"]: (job["holds"], len(job["devices"])) for job in jobs} == {
            "by-claim": ("pin", 1),
            "by-label": ("pin", 1),
            "claim-0": ("claim", 1),
        }
        (explained,) = cluster.report("explain", "-f-", input=str(pod(pin=NODE.uuids[3])))["pods"]
        assert explained["nodes"][NODE.name] == f"has {NODE.uuids[3]} pinned by another pod"
        (explained,) = cluster.report("explain", "-f-", input=str(pod(gpus=1)))["pods"]
        assert explained["nodes"][NODE.name].startswith("has only DRA devices")
        url = f"http://{cluster.release.service('dashboard')}/api/v1/availability"
        wait_for(
            "the page to agree",
            lambda: http("GET", url).json()["resources"][keys.DRA_GPU_CLASS]["total"] == 2,
        )
        doctor = cluster.gpupin("doctor")
        assert (doctor.exit_code, "DRA driver offers devices" in doctor.stdout) == (0, True), (
            doctor.stdout
        )
