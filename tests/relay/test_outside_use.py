"""Load that no pod accounts for."""

import pytest

from gpupin.model.formats.relay_status import RelayDevice
from node_agent.relay.outside_use import READING_LIFETIME_SECONDS, WIND_DOWN_SECONDS
from tests.relay.node import GPU, GPUS, TICK, A, Node


@pytest.fixture
def node():
    return Node()


@pytest.mark.parametrize("api_is_up", [True, False])
@pytest.mark.parametrize("after_a_pod", [False, True])
def test_a_device_is_hidden_within_ten_seconds_and_comes_back_by_itself(
    node, api_is_up, after_a_pod
):
    if after_a_pod:
        node.end(node.run("job", A))
    node.api_is_up, node.busy = api_is_up, {A}
    node.wait(10 - TICK)
    assert (node.device(A).reason, node.device(A).hidden) == ("outside-use", True)
    node.busy = set()
    node.wait(1)
    assert node.shown == set(GPUS)


def test_after_ten_seconds_even_a_pod_that_needs_the_device_is_refused_it(node):
    job, node.busy = node.bind("job", gpus=4), {A}
    node.wait(6)
    assert node.refusal(A, job) is None
    node.wait(4)
    assert node.refusal(A, job) == "outside-use"


@pytest.fixture(params=["pin", "request"])
def pod(node, request):
    """It has been at work on A for a minute."""
    pod = node.bind("pod", pins=(A,)) if request.param == "pin" else node.run("pod", A)
    node.busy = {A}
    node.wait(60)
    return pod


def users(node):
    return node.device(A).holders + node.device(A).pinned_by


def test_an_ended_pod_keeps_its_device_just_until_nvml_shows_that_idle(node, pod):
    before = node.device(A)
    node.end(pod)
    node.wait(WIND_DOWN_SECONDS - TICK)
    assert (node.device(A), users(node)) == (before, ("pod",))
    node.busy = set()
    node.wait(TICK)
    assert (node.device(A), A in node.shown) == (RelayDevice(uuid=A, resource=GPU), True)


def test_what_a_pod_leaves_running_is_outside_use_with_no_moment_in_between(node, pod):
    node.end(pod)
    waiting = node.bind("next", gpus=4)
    for _ in range(int(20 / TICK)):
        assert users(node) or node.refusal(A, waiting) == "outside-use"
        node.wait(TICK)
    assert (users(node), node.device(A).hidden) == ((), True)


def test_a_reading_from_before_the_pods_end_frees_nothing(node, pod):
    node.end(pod)
    node.fence.outside_use.read(set(), asked_at=node.now - TICK)
    node.sync()
    assert users(node) == ("pod",)


def test_without_an_agent_the_wait_has_a_limit(node, pod):
    node.agent_is_up = False
    node.end(pod)
    node.wait(WIND_DOWN_SECONDS)
    assert users(node) == ("pod",)
    node.wait(TICK)
    assert (users(node), node.shown) == ((), set(GPUS))


def test_short_pods_cannot_keep_passing_a_busy_device_on(node):
    node.busy = {A}
    node.wait(1)
    job = node.run("in flight", A)
    node.wait(5)
    node.end(job)
    assert A not in node.shown


def test_the_last_reading_outlasts_a_restart_of_agent_and_relay_but_not_an_absent_agent(node):
    node.busy = {A}
    node.wait(1)
    restarted = Node(memory=node.fence.memory())
    restarted.agent_is_up = False
    assert A not in restarted.shown
    restarted.wait(READING_LIFETIME_SECONDS)
    assert A not in restarted.shown
    restarted.wait(1)
    assert restarted.shown == set(GPUS)
