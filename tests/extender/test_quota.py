"""A namespace's pins and requests, held to its ResourceQuota."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupin.model.allocate.booking import book
from gpupin.model.allocate.quota import has_room_for_all_holds, quota_refusal
from gpupin.model.allocate.refusals import Code
from gpupin.model.cluster.dra import Claim
from gpupin.model.cluster.quota import Quota, Quotas, total
from gpupin.model.cluster.selector_annotations import MODEL
from gpupin.model.state.holds import Hold
from gpupin.model.waiting.hold_review import review_holds
from gpupin.sources.objects import quotas
from gpupin.sources.objects.pods import PREFERRED
from sandbox.hardware import H100, Machine
from sandbox.pods import container
from scheduler_ext.wakeup.waiting import Waiting
from tests.builders import GPU, SHARED, World, gpus, with_claims_for, with_relay

PINS, PLAIN = gpus("pins"), gpus("plain")
A, B, C, _ = PINS.uuids


def limit(world, amount, resource=GPU, name="gpus"):
    world.ledger.quotas.put(name, Quota("team", name, {resource: amount}))


def used(world, resource=GPU, namespace="team"):
    return total(world.ledger.quota_usage(), namespace, resource)


def waits(world, **fields):
    return quota_refusal(world.ledger, world.pod(**fields)) is not None


@pytest.fixture
def world():
    world = World(PINS, PLAIN)
    limit(world, 2)
    return world


@pytest.mark.parametrize("first", [("pins", {"pin": f"{A},{B}"}), ("plain", {"gpus": 2})])
def test_a_pin_waits_behind_pins_and_requests_alike(world, first):
    world.run("first", first[0], **first[1])
    filtered = world.placement.filter(world.pod(pin=C), ["pins"], world.now)
    assert filtered.refused == {
        "pins": "node(s) had no room in ResourceQuota gpus (pins and requests use 2 of its "
        "2 nvidia.com/gpu, and the pod needs 1 more)"
    }
    assert world.ledger.holds() == [], "it may wait long, and keeps the GPU from nobody"
    assert not waits(world, pin=C, namespace="other")
    world.end("first")
    assert not waits(world, pin=C)


def test_a_request_waits_behind_pins_though_a_like_one_was_judged_before(world):
    def passed(**fields):
        return world.placement.filter(world.pod(gpus=2, **fields), ["plain"], world.now).passed

    assert passed() == ["plain"]
    world.run("pin", "pins", pin=A)
    assert (passed(), passed(namespace="other")) == ([], ["plain"])


def test_requests_alone_are_left_to_kubernetes(world):
    world.run("admitted-before-the-quota-was-lowered", "plain", gpus=2)
    assert not waits(world, gpus=2)


def test_pods_that_wait_are_not_charged(world):
    world.pend("request", gpus=2)
    assert not waits(world, pin=A)


def test_of_pods_that_passed_filter_together_only_those_within_quota_are_booked(world):
    pods = [world.pend(uuid, pin=uuid) for uuid in (A, B, C)]
    assert all(world.placement.filter(pod, ["pins"], world.now).passed for pod in pods)
    first, second, third = (book(world.ledger, pod, "pins", world.now) for pod in pods)
    assert (first, second, third.code) == (None, None, Code.OVER_QUOTA)
    assert book(world.ledger, pods[1], "pins", world.now) is None, "a Binding that is sent again"
    world.ledger.unbook(A)
    assert book(world.ledger, pods[2], "pins", world.now) is None


def test_a_shared_device_counts_once_for_each_namespace(world):
    limit(world, 1)
    for name, namespace in (("a", "team"), ("b", "team"), ("c", "other")):
        world.run(name, "pins", pin=A, annotations=SHARED, namespace=namespace)
    world.run("d", "pins", pin=B, annotations=SHARED, namespace="other")
    assert (used(world), used(world, namespace="other")) == (1, 2)
    assert not waits(world, pin=A, annotations=SHARED)
    assert waits(world, pin=B, annotations=SHARED)
    world.end("a")
    assert used(world) == 1


@pytest.mark.parametrize(
    ("fields", "charged"),
    [
        ({"pin": A, "gpus": 1}, 1),
        ({"pin": f"{A},{B},{C}", "gpus": 1}, 3),
        ({"pin": A, "gpus": 2}, 2),
        ({"pin": A, "gpus": 1, "resource": "nvidia.com/mig-1g.10gb"}, 1),
        ({"containers": [container("a", pin=A), container("b", gpus=1)]}, 2),
        ({"pin": A, "initContainers": [container("i", pin=f"{A},{B}")]}, 2),
        ({"pin": gpus("gone").uuids[0]}, 1),
    ],
)
def test_a_device_is_charged_unless_a_limit_beside_the_pin_covers_it(world, fields, charged):
    world.run("pod", "pins", **fields)
    assert used(world) == charged


MIXED = Machine("n").add(H100, slices=["1g.10gb"])
SINGLE = Machine("n", mig_strategy="single").add(H100, slices=["1g.10gb"])
BY_DRA = Machine("n", uses_dra=True).add(H100, slices=["1g.10gb"])


@pytest.mark.parametrize(
    ("machine", "options", "resource"),
    [
        (MIXED, {}, "nvidia.com/mig-1g.10gb"),
        (MIXED, with_relay(MIXED, "fence"), "nvidia.com/mig-1g.10gb"),
        (BY_DRA, {"agent": False}, "nvidia.com/mig-1g.10gb"),
        (SINGLE, {}, GPU),
        (gpus("n"), {"offers": {"nvidia.com/a100": 4}}, "nvidia.com/a100"),
        (gpus("n"), {"offers": {"nvidia.com/gpu.shared": 16}}, "nvidia.com/gpu.shared"),
    ],
)
def test_a_pin_is_charged_as_its_node_offers_the_device(machine, options, resource):
    world = World()
    world.run("seen-before-its-node", "n", pin=machine.uuids[0])
    world.ledger.quota_usage()
    world.add(machine, **options)
    assert {item.resource: n for item, n in world.ledger.quota_usage().items()} == {resource: 1}


@pytest.mark.parametrize("selector", [{MODEL: "A100"}, {}])
def test_the_devices_of_limits_that_became_claims_count_against_later_pods(world, selector):
    world.add(gpus("dra", uses_dra=True), agent=False)
    world.run("selects", "dra", **with_claims_for(2, selector))
    world.ledger.put_claim("c", Claim("c", ("dra/gpu-0", "dra/gpu-1"), ("selects",)), world.now)
    assert waits(world, gpus=1)


def test_the_tightest_of_several_quotas_holds(world):
    limit(world, 0, name="none")
    assert "ResourceQuota none" in quota_refusal(world.ledger, world.pod(pin=A)).cause


@pytest.mark.parametrize(
    "make_room",
    [
        lambda world: world.end("elsewhere"),
        lambda world: limit(world, 3),
        lambda world: world.ledger.quotas.drop("gpus"),
    ],
    ids=["a pod ends", "raised", "deleted"],
)
def test_the_scheduler_is_woken_when_there_is_room_and_not_before(world, make_room):
    waiting = Waiting(world.placement)
    waiting.woken(world.now)
    world.run("elsewhere", "plain", gpus=2)
    waiting.refused(world.pend("pin", pin=A), ["pins"], world.now)
    world.read("pins")
    assert not waiting.wakeup_is_due(world.now)
    make_room(world)
    assert waiting.wakeup_is_due(world.now)


def test_a_pod_whose_quota_fills_while_it_waits_for_a_node_is_woken_when_both_are_free(world):
    waiting = Waiting(world.placement)
    waiting.woken(world.now)
    world.run("full", "plain", gpus=4, namespace="other")
    waiting.refused(world.pend("request", gpus=1), ["plain"], world.now)
    world.run("pins", "pins", pin=f"{A},{B}")
    world.end("full")
    assert not waiting.wakeup_is_due(world.now)
    world.end("pins")
    assert waiting.wakeup_is_due(world.now)


def test_more_quota_wakes_nobody_for_a_pod_that_waits_only_for_a_node(world):
    waiting = Waiting(world.placement)
    waiting.woken(world.now)
    world.run("full", "plain", gpus=4, namespace="other")
    waiting.refused(world.pend("request", gpus=1), ["plain"], world.now)
    assert not waiting.wakeup_is_due(world.now)
    limit(world, 3)
    assert not waiting.wakeup_is_due(world.now)


def test_a_pod_over_quota_does_not_hide_that_a_like_one_of_another_namespace_fits(world):
    waiting = Waiting(world.placement)
    waiting.woken(world.now)
    world.run("pins", "pins", pin=f"{A},{B}")
    world.run("full", "plain", gpus=4, namespace="third")
    for namespace in ("team", "other"):
        world.wait(1)
        waiting.refused(world.pend(namespace, gpus=1, namespace=namespace), ["plain"], world.now)
    assert not waiting.wakeup_is_due(world.now)
    world.end("full")
    assert waiting.wakeup_is_due(world.now)


@pytest.mark.parametrize(
    ("spec", "hard"),
    [
        ({"hard": {f"requests.{GPU}": "1k", "requests.cpu": "4", "pods": "9"}}, [{GPU: 1000}]),
        ({"hard": {f"requests.{GPU}": "0"}, "scopes": []}, [{GPU: 0}]),
        ({"hard": {f"limits.{GPU}": "1", GPU: "1"}}, []),  # Kubernetes enforces neither
        ({}, []),
    ],
)
def test_an_edited_quota_is_read_as_kubernetes_reads_it(spec, hard):
    found = Quotas()
    for each in ({"hard": {f"requests.{GPU}": "7"}}, spec):
        manifest = {"metadata": {"uid": "1", "namespace": "team"}, "spec": each}
        quotas.table(found).update(msgspec.Raw(msgspec.json.encode(manifest)))
    assert [quota.hard for quota in found.of("team")] == hard


arrivals = st.one_of(
    st.builds(dict, gpus=st.integers(1, 2)),
    st.builds(dict, pin=st.sampled_from([A, B, f"{B},{C}"]), annotations=st.just(SHARED)),
    st.builds(dict, pin=st.sampled_from(PINS.uuids)),
)


@settings(max_examples=100)
@given(st.lists(arrivals | st.none(), max_size=12))
def test_in_any_order_a_pod_is_booked_just_if_its_namespace_stays_within_quota(events):
    world, running = World(PINS, PLAIN), {}
    limit(world, 3)

    def requested(pods):
        return sum(each.get("gpus", 0) for each in pods)

    def held(pods):
        return requested(pods) + len({u for p in pods if "pin" in p for u in p["pin"].split(",")})

    for name, fields in enumerate(events):
        if fields is None and running:
            world.end(oldest := next(iter(running)))
            del running[oldest]
        elif fields and requested([*running.values(), fields]) <= 3:  # as Kubernetes admits them
            pod = world.pend(str(name), **fields)
            refusal = book(world.ledger, pod, "pins" if "pin" in fields else "plain", world.now)
            is_over = refusal is not None and refusal.code is Code.OVER_QUOTA
            assert is_over == (held([*running.values(), fields]) > 3)
            running |= {} if refusal else {pod.uid: fields}
        assert used(world) == held(running.values())


@settings(max_examples=100)
@given(st.lists(arrivals, max_size=2), st.lists(arrivals, max_size=5), st.integers(0, 6))
def test_with_room_for_all_holds_no_pod_that_has_one_is_refused(running, waiting, amount):
    world = World(PINS)
    limit(world, amount)
    for number, fields in enumerate(running):
        world.run(f"runs-{number}", "pins", **fields)
    pods = [world.pend(f"waits-{number}", **fields) for number, fields in enumerate(waiting)]
    for pod in pods:
        world.ledger.hold(Hold(pod.uid, "pins", world.now + 60))
    is_any_refused = any(quota_refusal(world.ledger, pod) for pod in pods)
    assert not (has_room_for_all_holds(world.ledger, "team") and is_any_refused)


def test_a_namespace_that_is_over_one_quota_can_still_use_other_resources(world):
    world.run("pins", "pins", pin=f"{A},{B},{C}")
    assert waits(world, gpus=1)
    assert not waits(world, gpus=1, resource="nvidia.com/mig-1g.10gb")


def of_class(operator, *values):
    term = {"scopeName": "PriorityClass", "operator": operator, "values": list(values)}
    return {"scopeSelector": {"matchExpressions": [term]}}


URGENT, DEADLINE = {"priorityClassName": "high"}, {"activeDeadlineSeconds": 60}
WITH_CPU = {"initContainers": [container(resources={"requests": {"cpu": "1"}})]}
FOREIGN_TERM = {"weight": 1, "podAffinityTerm": {"namespaceSelector": {}}}
FOREIGN_AFFINITY = {"affinity": {"podAffinity": {PREFERRED: [FOREIGN_TERM]}}}


@pytest.mark.parametrize(
    ("scope", "covered", "other"),
    [
        (of_class("In", "high"), URGENT, {"priorityClassName": "low"}),
        (of_class("NotIn", "high"), {}, URGENT),
        (of_class("Exists"), URGENT, {}),
        (of_class("DoesNotExist"), {}, URGENT),
        ({"scopes": ["Terminating"]}, DEADLINE, {}),
        ({"scopes": ["NotTerminating"]}, {}, DEADLINE),
        ({"scopes": ["NotBestEffort"]}, WITH_CPU, {}),
        ({"scopes": ["CrossNamespacePodAffinity"]}, FOREIGN_AFFINITY, {}),
        ({"scopes": ["Terminating"]} | of_class("In", "high"), DEADLINE | URGENT, URGENT),
    ],
)
def test_a_quota_with_scopes_counts_and_stops_just_the_pins_that_it_covers(scope, covered, other):
    world = World(PINS)
    spec = {"hard": {f"requests.{GPU}": "1"}} | scope
    manifest = {"metadata": {"uid": "1", "namespace": "team"}, "spec": spec}
    quotas.table(world.ledger.quotas).update(msgspec.Raw(msgspec.json.encode(manifest)))
    world.run("other", "pins", pin=A, **other)
    assert not waits(world, pin=B, **covered)
    world.run("covered", "pins", pin=B, **covered)
    assert (waits(world, pin=C, **covered), waits(world, pin=C, **other)) == (True, False)


def test_waiting_pins_hold_no_more_than_their_quota():
    machines = [gpus(f"n{number}") for number in range(20)]
    world = World(*machines)
    limit(world, 1)
    for machine in machines:
        world.run(f"holder-{machine.name}", machine.name, gpus=1, namespace="other")
        pin = world.pend(f"pin-{machine.name}", pin=machine.uuids[0])
        assert world.placement.filter(pin, [machine.name], world.now).passed == []
    review_holds(world.ledger, world.now)
    assert [hold.pod for hold in world.ledger.holds()] == ["pin-n0"]
    assert sum(world.free(machine.name) for machine in machines) == 19 * 3
