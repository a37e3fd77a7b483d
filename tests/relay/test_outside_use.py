"""Load that no pod accounts for."""

import pytest

from node_agent.relay.outside_use import READING_LIFETIME_SECONDS, WIND_DOWN_SECONDS
from tests.relay.node import GPUS, TICK, A, Node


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


@pytest.mark.parametrize("after_a_pod", [False, True])
def test_after_ten_seconds_even_a_pod_that_needs_the_device_is_refused_it(node, after_a_pod):
    if after_a_pod:
        node.end(node.run("before", A))
    job, node.busy = node.bind("job", gpus=4), {A}
    node.wait(6)
    assert node.refusal(A, job) is None
    node.wait(4)
    assert node.refusal(A, job) == "outside-use"


@pytest.mark.parametrize("pinned", [True, False])
def test_a_pods_load_is_not_outside_use_nor_is_it_while_it_winds_down(node, pinned):
    pod, node.busy = node.bind("pin", pins=(A,)) if pinned else node.run("job", A), {A}
    node.wait(60)
    node.end(pod)
    node.wait(WIND_DOWN_SECONDS)
    assert (node.device(A).reason, A in node.shown) == (None, True)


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
