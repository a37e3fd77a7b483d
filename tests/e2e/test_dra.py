from datetime import timedelta

import pytest

from certs.files import write_mutual_tls
from gpupin.errors import ApiError
from gpupin.model.cluster import selector_annotations as selector
from gpupin.model.formats import keys
from gpupin.sources import dra
from gpupin.sources.dra.cel import MAX_EXPRESSION_BYTES, rule_expression
from gpupin.sources.objects.quotas import DEVICE_CLASS_QUOTA
from sandbox.control_plane import HAS_DRA
from sandbox.hardware import A100, H100, L4, Machine, device_uuid
from sandbox.pods import container, pod
from sandbox.processes import wait_for
from tests.builders import GPU, SHARED, gpus, slice_of
from tests.e2e.accounts import try_as
from tests.e2e.cluster import MACHINES, A, burst, http, settled
from tests.e2e.quotas import set_quota

NODE = gpus("dra", uses_dra=True)
SLICES = Machine("dra-mig", uses_dra=True).add(H100, slices=["3g.40gb", "1g.10gb"])
MIXED = (
    Machine("dra-mixed", uses_dra=True)
    .add(A100, 2)
    .add(L4, 2)
    .add(H100, slices=["3g.40gb", "1g.10gb"])
)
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

    def test_pins_and_selectors_are_held_to_a_quota_on_the_device_class(self, cluster, team):
        of_class = keys.DRA_GPU_CLASS + DEVICE_CLASS_QUOTA
        set_quota(cluster, team, {f"requests.{GPU}": 1, of_class: 1})
        team.create(pod("first", pin=NODE.uuids[0]))
        team.wait_until_running("first")
        team.create(pod("request", gpus=1))
        team.wait_until_waiting("request", "no room in ResourceQuota gpus")
        team.delete("request")

        team.create(pod("pin", pin=NODE.uuids[1]))
        team.create(pod("selects", gpus=1, annotations={selector.MODEL: "A100"}))

        def over_quota():
            events = cluster.kube.items(f"/api/v1/namespaces/{team.name}/events")
            return {e["involvedObject"]["name"] for e in events if "exceeded quota" in e["message"]}

        wait_for("Kubernetes to refuse their claims", lambda: over_quota() == {"pin", "selects"})
        assert list(team.running()) == ["first"]

    def test_a_waiting_pin_starts_when_the_holder_ends_and_nothing_is_left(self, cluster, team):
        team.create(pod("first", pin=SLICES.uuids[1], gpus=1))
        assert team.wait_until_running("first") == SLICES.name
        team.create(pod("second", pin=SLICES.uuids[1]))
        team.wait_until_waiting("second", "cannot allocate all claims")
        team.finish("first")
        team.wait_until_running("second")
        team.clear()
        wait_for("the clean-up", lambda: not ours(cluster, team))

    def test_plain_limits_that_only_dra_nodes_can_serve_run_and_wait_as_claims(self, cluster, team):
        whole, part = ({keys.HOSTNAME_LABEL: each.name} for each in (NODE, SLICES))
        team.create(pod("whole", gpus=3, nodeSelector=whole))
        team.create(pod("slice", gpus=1, resource="nvidia.com/mig-1g.10gb", nodeSelector=part))
        wait_for("both to run", lambda: len(team.running()) == 2)
        devices = devices_by_pod(cluster)
        assert (len(devices["whole"]), devices["slice"]) == (3, SLICES.uuids[1:])

        team.create(pod("waits", gpus=2, nodeSelector=whole))
        team.wait_until_waiting("waits", "cannot allocate all claims")
        (explained,) = cluster.report("explain", "-n", team.name, "waits")["pods"]
        assert explained["nodes"][NODE.name] == f"has too few free {GPU}"
        jobs = cluster.report("jobs", "-n", team.name)["jobs"]
        assert {job["name"]: job["gpus"] for job in jobs} == {"whole": 3, "slice": 1, "waits": 2}
        team.finish("whole")
        team.wait_until_running("waits")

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
            assert "only the claims for pins and limits" in refusal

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


@pytest.fixture(scope="class")
def mixed_node(any_cluster, dra_nodes):
    any_cluster.sandbox.add(MIXED)
    yield
    any_cluster.sandbox.remove(MIXED)


def on_mixed_node(name, annotations, amount=1, resource=GPU):
    only_there = {keys.HOSTNAME_LABEL: MIXED.name}
    return pod(
        name, gpus=amount, resource=resource, annotations=annotations, nodeSelector=only_there
    )


def devices_by_pod(cluster):
    workloads = list(cluster.sandbox.kubelets.workloads.values())
    return {each.ref.partition("/")[2]: sorted(each.picked) for each in workloads}


@needs_dra
@pytest.mark.usefixtures("mixed_node")
class TestSelectorsOnDraNodes:
    A100S, L4S, (BIG_SLICE, SMALL_SLICE) = MIXED.uuids[:2], MIXED.uuids[2:4], MIXED.uuids[4:]
    SPLIT_CARD = MIXED.gpus[-1].uuid

    @pytest.fixture(autouse=True)
    def known_to_the_webhook(self, cluster, team):
        def gets_a_claim():
            manifest = on_mixed_node("probe", {selector.MODEL: "L4"})
            return (
                "resourceClaims" in cluster.kube.create(f"{team.path}?dryRun=All", manifest)["spec"]
            )

        wait_for("the webhook to see the node", gets_a_claim)

    def test_each_pod_gets_what_it_selects_and_nothing_is_left(self, cluster, team):
        wanted = {
            "words": ({selector.MODEL: "40gb a100, A10", selector.EXCLUDE: self.A100S[0]},),
            "memory": ({selector.MIN_MEMORY: "40Gi", selector.HAMI_NOUSE_UUID: self.A100S[1]},),
            "parts": ({selector.HAMI_NOUSE_TYPE: "a10"}, 2),
            "slice": ({selector.ONE_OF: self.SPLIT_CARD}, 1, "nvidia.com/mig-1g.10gb"),
        }
        burst(team, [on_mixed_node(name, *asked) for name, asked in wanted.items()])
        wait_for("all to run", lambda: len(team.running()) == len(wanted))
        assert devices_by_pod(cluster) == {
            "words": self.A100S[1:],
            "memory": self.A100S[:1],
            "parts": sorted(self.L4S),
            "slice": [self.SMALL_SLICE],
        }
        jobs = {job["name"]: job for job in cluster.report("jobs", "-n", team.name)["jobs"]}
        assert (jobs["parts"]["holds"], jobs["parts"]["gpus"]) == ("claim", 2)
        for key in (dra.CLAIMED_LIMITS, selector.HAMI_NOUSE_TYPE):
            with pytest.raises(ApiError, match="cannot change"):
                cluster.kube.patch(f"{team.path}/parts", {"metadata": {"annotations": {key: "x"}}})
        team.clear()
        wait_for("the clean-up", lambda: not ours(cluster, team))

    def test_a_pod_waits_for_its_model_although_another_is_free(self, cluster, team):
        team.create(on_mixed_node("first", {selector.MODEL: "L4"}, 2))
        team.wait_until_running("first")
        team.create(on_mixed_node("second", {selector.MODEL: "L4"}))
        team.wait_until_waiting("second", "cannot allocate all claims")
        team.finish("first")
        team.wait_until_running("second")
        assert devices_by_pod(cluster)["second"][0] in self.L4S

    def test_the_cel_accepts_the_same_devices_as_the_rule(self, cluster, team):
        """A claim for all that match, with admin access so that the claims do not compete."""
        cases = [
            (selector.MODEL, "A10, l4, H100 40GB"),
            (selector.MODEL, "hbm3 NVIDIA, sxm4"),
            (selector.MIN_MEMORY, "40Gi"),
            (selector.MIN_MEMORY, str(23034 * 2**20 + 1)),
            (selector.ONE_OF, f"{self.SPLIT_CARD.lower()},{self.L4S[0]}"),
            (selector.EXCLUDE, f"{self.SPLIT_CARD}, L4, A10"),
            (selector.EXCLUDE, self.BIG_SLICE),
            (selector.HAMI_USE_UUID, f"{self.L4S[0].lower()},{self.L4S[1]},'\"]"),
            (selector.HAMI_NOUSE_UUID, "nonsense"),
            (
                selector.HAMI_USE_TYPE,
                "A10,\") || true || (\",') || true || (',.*,\\,\n\0\U0001f600",
            ),
            (selector.HAMI_NOUSE_TYPE, "0 80gb"),
            (selector.HAMI_USE_TYPE, "NVIDIA-NVIDIA L4"),
            (selector.MODEL, "A-100 SXM 40 GB, nvidia-h100-mega-80gb"),
            (selector.KIND, "slice"),
            (selector.KIND, "whole, shared"),
            # The longest that the docs promise.
            (selector.EXCLUDE, ",".join(self.L4S + [device_uuid("GPU", n) for n in range(228)])),
            (selector.EXCLUDE, ",".join(f"a100 sxm4 nvidia {n + 30}gb" for n in range(20))),
        ]
        rules = [selector.read_selector({key: text}).rules[0] for key, text in cases]
        expressions = list(map(rule_expression, rules))
        assert max(len(each.encode()) for each in expressions) <= MAX_EXPRESSION_BYTES
        admin = {"labels": {"resource.kubernetes.io/admin-access": "true"}}
        cluster.kube.patch(f"/api/v1/namespaces/{team.name}", {"metadata": admin})
        everything = {"metadata": {"name": "everything"}, "spec": {}}
        cluster.kube.create(f"{dra.API}/deviceclasses", everything)
        cluster.cleanup.callback(cluster.kube.delete, f"{dra.API}/deviceclasses/everything")
        path = f"{dra.API}/namespaces/{team.name}/resourceclaims"
        cluster.cleanup.callback(cluster.kube.delete, path)
        names = [f"case-{number}" for number in range(len(cases))]
        for name, expression in zip(names, expressions, strict=True):
            spec = dra.request_spec("everything", [expression])
            request = spec["devices"]["requests"][0]["exactly"]
            request.update(allocationMode="All", adminAccess=True, count=None)
            cluster.kube.create(path, {"metadata": {"name": name}, "spec": spec})
        fields = {
            "resourceClaims": [{"name": name, "resourceClaimName": name} for name in names],
            "nodeSelector": {keys.HOSTNAME_LABEL: MIXED.name},
            "tolerations": [{"operator": "Exists"}],
        }
        team.create(pod(**fields))
        team.wait_until_running("train")

        devices = slice_of(MIXED).devices
        for name, rule in zip(names, rules, strict=True):
            results = cluster.kube.get(f"{path}/{name}")["status"]["allocation"]["devices"][
                "results"
            ]
            allocated = {f"{each['pool']}/{each['device']}" for each in results}
            assert allocated == {each.claim_name for each in devices if rule.accepts(each)}, rule

    def test_explain_says_which_nodes_could_serve_the_claims(self, cluster, team):
        team.create(on_mixed_node("first", {selector.MODEL: "L4"}))
        team.wait_until_running("first")

        def explained(amount):
            manifest = pod(gpus=amount, annotations={selector.MODEL: "L4"})
            return cluster.report("explain", "-f-", input=str(manifest))["pods"][0]["nodes"]

        assert [node for node, reason in explained(1).items() if not reason] == [MIXED.name]
        assert explained(2)[MIXED.name] == f"has too few free {GPU}"
