"""The ledger and the relay together, each hearing of the other late."""

import pytest

from gpupin.model.formats import keys
from sandbox.hardware import A100, L4, Machine
from sandbox.pods import container, pod
from tests.builders import SHARED
from tests.relay.whole_node import NODE, WholeNode
from tests.simulation import seeds

BUSY_SECONDS = 40
MAX_WAITING = 5


def create_any_pod(node):
    choose, uuids = node.sim.random, node.machine.uuids
    amount, has_two_models = choose.choice([1, 1, 2]), node.machine.gpus[-1].model == L4.model
    selector = {"gpupin.io/model": choose.choice(["A100", "L4"]) if has_two_models else "A100"}
    kinds = {
        "request": pod(gpus=amount),
        "two-containers": pod(containers=[container("a", gpus=1), container("b", gpus=1)]),
        "selector": pod(gpus=amount, annotations=selector),
        "pin": pod(pin=",".join(choose.sample(uuids, amount))),
        "shared-pin": pod(pin=choose.choice(uuids[:2]), annotations=dict(SHARED)),
    }
    (kind,) = choose.choices(list(kinds), weights=[4, 1, 2, 2, 4])
    node.create(kind, kinds[kind])


def change_something(node):
    """A cordon or outside use ends as readily as it begins, so that most devices stay in use."""
    choose, uuids = node.sim.random, node.machine.uuids
    if choose.random() < 0.6:
        node.toggle_cordon(choose.choice(sorted(node.cordoned) * 4 + uuids))
    else:
        node.toggle_outside_use(choose.choice(sorted(node.kubelet.outside_use) * 4 + uuids))


def run(seed, mode, replicas):
    # Where the kubelet chooses, a selector is served only by a node whose GPUs all match.
    others = L4 if mode == keys.EXACT_MODE else A100
    machine = Machine(NODE, replicas=replicas).add(A100, 2).add(others, 2)
    node = WholeNode(seed, machine, mode)
    busy_until = node.sim.now + BUSY_SECONDS

    def while_busy(action):
        return lambda: node.sim.now < busy_until and action(node)

    def arrive(node):
        if len(node.scheduler.waiting) < MAX_WAITING:
            create_any_pod(node)

    node.sim.every(0, 1, while_busy(arrive))
    node.sim.every(0, 2.5, while_busy(change_something))
    for _ in range(BUSY_SECONDS):
        node.sim.run(1)
        assert node.kubelet.faults == [], f"seed {seed}:\n{node.sim.story()}"
    return node


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("mode", keys.RELAY_MODES)
def test_no_two_pods_share_a_device_and_none_fails_at_the_node(mode, replicas):
    started = set()
    for seed in seeds(40):
        started |= {name.rpartition("-")[0] for name in run(seed, mode, replicas).kubelet.started}
    assert started == {"request", "two-containers", "selector", "pin", "shared-pin"}


@pytest.mark.parametrize("mode", keys.RELAY_MODES)
def test_every_pod_runs_once_the_cordons_and_the_outside_use_have_ended(mode):
    for seed in seeds(10):
        node = run(seed, mode, replicas=1)
        for uuid in sorted(node.cordoned):
            node.toggle_cordon(uuid)
        node.kubelet.outside_use.clear()
        node.sim.run(150)
        assert (node.api.pods, node.kubelet.faults) == ({}, []), f"seed {seed}:\n{node.sim.story()}"
