"""Whole GPUs, slices and replicas behind one resource name, from admission to the reports."""

import jsonpatch
import pytest
from msgspec.structs import replace

from gpupin.model.allocate.refusals import Refusal
from gpupin.model.cluster.selector_annotations import KIND, MIN_MEMORY
from gpupin.model.formats import keys
from gpupin.model.reports.availability import availability
from gpupin.model.reports.gpus import gpu_rows
from gpupin.model.reports.jobs import gpu_pods, job_rows
from gpupin.model.reports.nodes import node_rows
from gpupin.model.reports.view import View
from gpupin.model.waiting.victims import choose_victims
from gpupin.settings import AdmissionSettings
from sandbox.hardware import A100, Card, Machine
from sandbox.pods import container, pod
from tests.builders import GPU, World, gpus, node_of, with_relay
from webhook.admission import Namespace
from webhook.decide import decide
from webhook.nearest import DeviceIndex

WHOLE = gpus("whole", 8)
SHARED = gpus("shared", 2, replicas=8, labels={"pool": "shared"})
SLICED = Machine("sliced", mig_strategy="single").add(A100, slices=["1g.5gb"] * 7)
MPS = Machine("mps", replicas=10, labels={"nvidia.com/gpu.sharing-strategy": "mps"})
MPS.add(Card("NVIDIA L40S", 46068))


class Cluster(World):
    """Pods come through the webhook."""

    def __init__(self, *machines):
        self.index = DeviceIndex()
        super().__init__(*machines)

    def add(self, machine, **options):
        super().add(machine, **options)
        self.index.directory.put_node(node_of(machine, **options))

    def verdict(self, **fields):
        return decide(pod(**fields), Namespace("team"), self.index, AdmissionSettings())

    def admit(self, **fields):
        verdict = self.verdict(**fields)
        assert verdict.refusals == []
        self.stored = jsonpatch.apply_patch(pod(**fields), verdict.patch)
        return replace(self.model_of(self.stored), uid="new", namespace="team")

    def fitting(self, **fields):
        return self.placement.filter(self.admit(**fields), list(self.machines), self.now).passed

    def best(self, **fields):
        scores = self.placement.prioritize(self.admit(**fields), list(self.machines), self.now)
        return max(scores, key=scores.get)

    def room(self):
        return availability(node_rows(View(self.ledger, self.now)), None)[GPU]


def test_several_gpus_are_as_many_cards():
    cluster = Cluster(SHARED, SLICED, WHOLE)
    assert cluster.fitting(gpus=1) == ["shared", "sliced", "whole"]
    assert (cluster.fitting(gpus=3), cluster.verdict(gpus=3).warnings) == (["whole"], [])


def test_an_urgent_pod_waits_for_its_cards_and_evicts_no_notebook_from_a_shared_one():
    cluster = Cluster(SHARED, WHOLE)
    cluster.run("training", "whole", gpus=8, priority=2000)
    for number in range(11):
        cluster.run(f"notebook-{number}", "shared", gpus=1)
    urgent = cluster.admit(gpus=8, priority=1000)
    assert choose_victims(cluster.ledger, urgent, "shared", cluster.now) is None
    refused = cluster.placement.filter(urgent, ["shared"], cluster.now).refused
    assert "only slices or replicas" in refused["shared"]


@pytest.mark.parametrize(
    "node",
    [
        {},
        {"unschedulable": True},
        {"taints": [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]},
    ],
    ids=["full", "cordoned", "not ready"],
)
def test_it_waits_for_whole_gpus_that_it_could_have_later(node):
    cluster = Cluster(SHARED)
    cluster.add(WHOLE, **node)
    cluster.run("training", "whole", gpus=8)
    assert cluster.fitting(gpus=2) == []


@pytest.mark.parametrize(
    ("node", "fields"),
    [
        (None, {}),
        ({}, {"nodeSelector": {"pool": "shared"}}),
        ({}, {"nodeName": "shared"}),
        ({}, {"gpus": 9}),
        ({}, {"annotations": {"gpupin.io/one-of": ",".join(SHARED.uuids)}}),
        ({"taints": [{"key": "team", "effect": "NoSchedule"}]}, {}),
    ],
    ids=["no other node", "nodeSelector", "nodeName", "too large", "selector", "taint"],
)
def test_a_pod_that_can_go_nowhere_else_gets_replicas_and_a_warning(node, fields):
    cluster, fields = Cluster(SHARED), {"gpus": 3} | fields
    if node is not None:
        cluster.add(WHOLE, **node)
    assert "shared" in cluster.fitting(**fields)
    assert any("slices or replicas of one" in each for each in cluster.verdict(**fields).warnings)


def test_a_toleration_that_is_added_later_finds_the_pod_free_to_take_replicas():
    assert Cluster(SHARED).fitting(gpus=3, tolerations=[]) == ["shared"]


def test_such_a_pod_goes_where_it_can_have_the_most_cards():
    cluster = Cluster(SHARED, gpus("larger", 4, replicas=8))
    assert (cluster.best(gpus=1), cluster.best(gpus=3)) == ("shared", "larger")


def test_a_pod_that_was_admitted_before_the_upgrade_still_runs_but_prefers_whole_gpus():
    cluster = Cluster(gpus("small", 2, replicas=2), WHOLE)
    scores = cluster.placement.prioritize(cluster.pod(gpus=3), ["small", "whole"], cluster.now)
    assert scores["whole"] > scores["small"] > 0


def test_a_name_that_says_shared_asks_for_replicas():
    cluster, name = Cluster(WHOLE), f"{GPU}.shared"
    cluster.add(SHARED, offers={name: 16})
    assert cluster.verdict(gpus=3, resource=name).warnings == []
    assert cluster.fitting(gpus=3, resource=name) == ["shared"]


def test_in_mode_exact_replicas_of_separate_cards_will_do():
    machine, cluster = gpus("n", 3, replicas=4), Cluster()
    cluster.add(machine, **with_relay(machine, keys.EXACT_MODE, {0: {"holders": ("x",) * 3}}))
    assert cluster.verdict(gpus=3).warnings == []
    cluster.book("all", "n", gpus=3, annotations={keys.SEPARATE_CARDS: "true"})
    assert sorted(cluster.ledger.placed_pod("all").assigned.devices()) == sorted(machine.uuids)
    cluster.ledger.unbook("all")
    cluster.add(machine, **with_relay(machine, keys.EXACT_MODE, {0: {"holders": ("x",) * 4}}))
    assert (cluster.fitting(gpus=2), cluster.fitting(gpus=3)) == (["n"], [])


@pytest.mark.parametrize(
    ("kind", "nodes"),
    [
        ("whole", ["whole"]),
        ("slice", ["sliced"]),
        ("Shared", ["shared"]),
        ("whole, slice", ["sliced", "whole"]),
    ],
)
@pytest.mark.parametrize("amount", [1, 3])
def test_a_pod_can_ask_for_each_kind(kind, nodes, amount):
    fields = {"gpus": amount, "annotations": {KIND: kind}}
    cluster = Cluster(SHARED, SLICED, WHOLE)
    assert (cluster.fitting(**fields), cluster.verdict(**fields).warnings) == (nodes, [])


def test_a_kind_that_is_unknown_is_refused_and_one_that_is_absent_is_warned_of():
    cluster = Cluster(SHARED)
    (refusal,) = cluster.verdict(gpus=1, annotations={KIND: "mig"}).refusals
    assert "Write whole, slice, shared" in refusal
    (warning,) = cluster.verdict(gpus=1, annotations={KIND: "whole"}).warnings
    assert warning.startswith("no GPU matches gpupin.io/kind")


def test_a_pin_has_all_of_a_card_that_requests_share():
    fields = {"pin": MPS.uuids[0], "annotations": {KIND: "whole", MIN_MEMORY: "40GB"}}
    assert Cluster(MPS).fitting(**fields) == ["mps"]


def test_an_mps_replica_has_its_share_of_the_memory_and_a_request_for_two_is_warned():
    cluster = Cluster(MPS, SHARED)
    assert cluster.fitting(gpus=1, annotations={MIN_MEMORY: "4GB"}) == ["mps", "shared"]
    assert cluster.fitting(gpus=1, annotations={MIN_MEMORY: "40GB"}) == ["shared"]
    (warning,) = Cluster(MPS).verdict(gpus=1, annotations={MIN_MEMORY: "40GB"}).warnings
    assert warning.endswith("The largest has 4606Mi")
    (warning,) = cluster.verdict(gpus=2, annotations={KIND: "shared"}).warnings
    assert "MPS replicas" in warning


@pytest.mark.parametrize(
    ("limits", "is_whole"),
    [
        ({"gpumem-percentage": 100, "gpucores": "100"}, True),
        ({"gpucores": 100}, True),
        ({"gpumem-percentage": 50, "gpucores": 100}, False),
        ({"gpumem": 100, "gpucores": 100}, False),
    ],
)
def test_hamis_way_to_ask_for_whole_cards(limits, is_whole):
    limits = {GPU: "1"} | {f"nvidia.com/{name}": amount for name, amount in limits.items()}
    fields = {"containers": [container(resources={"limits": limits, "requests": {**limits}})]}
    cluster = Cluster(SHARED, WHOLE)
    assert bool(cluster.verdict(**fields).warnings) is not is_whole
    assert (cluster.fitting(**fields) == ["whole"]) is is_whole
    left = {GPU: "1"} if is_whole else limits
    assert cluster.stored["spec"]["containers"][0]["resources"] == {
        "limits": left,
        "requests": left,
    }


def test_the_reports_keep_the_kinds_apart():
    cluster = Cluster(SHARED, SLICED, gpus("whole", 2))
    room = cluster.room().models[A100.model]
    assert (room.largest, room.shared.total) == (2, 16)
    assert {kind: line.total for kind, line in room.kinds.items()} == {
        "whole": 2,
        "slice": 7,
        "shared": 16,
    }
    for name in cluster.machines:
        cluster.run(name, name, gpus=1)
    view, kinds = View(cluster.ledger, cluster.now), ["shared", "slice", "whole"]
    assert [row.kind for row in node_rows(view)] == kinds
    assert [row.kinds for row in job_rows(view, gpu_pods(view))] == [[kind] for kind in kinds]
    assert list(dict.fromkeys(row.kind for row in gpu_rows(view) if row.resource)) == kinds


def test_where_there_are_only_slices_the_released_fields_still_count_them():
    room = Cluster(SLICED).room()
    assert (room.largest, room.capacity, list(room.kinds)) == (7, 7, ["slice"])


@pytest.mark.parametrize("mixed", [False, True], ids=["a node each", "one node"])
def test_each_lines_selector_gets_just_what_the_line_counts(mixed):
    h200, nvl = Card("NVIDIA H200", 143771), Card("NVIDIA H200 NVL", 143771)
    old_driver = Machine("old").add(Card("A100-SXM4-40GB", 40960), 5)
    cluster = Cluster(SHARED, SLICED, gpus("whole", 2), old_driver)
    if mixed:
        both = Machine("both").add(h200, 2).add(nvl, 4)
        cluster.add(both, **with_relay(both, keys.EXACT_MODE))
    else:
        cluster.add(Machine("sxm").add(h200, 2))
        cluster.add(Machine("nvl").add(nvl, 4))
    room = cluster.room()
    assert [room.models[card.model].largest for card in (h200, nvl)] == [2, 4]

    def most_on(node, annotations):
        outcomes = (cluster.allocate(node, gpus=n, annotations=annotations) for n in range(1, 17))
        return sum(not isinstance(outcome, Refusal) for outcome in outcomes)

    for each in (room, *room.models.values()):
        for kind, line in each.kinds.items():
            amounts = [most_on(node, line.annotations) for node in cluster.machines]
            assert line.total == sum(amounts), line
            assert line.largest == (1 if kind == "shared" else max(amounts)), line
