"""A burst of pods with pins and selectors, on a node with two models in mode `exact`."""

import itertools

from gpupin.model.formats import stored_assignment
from sandbox.hardware import A100, H100, Machine
from sandbox.real_node.workload import mixed_pods
from tests.kubelet.node import MACHINE

TWO_MODELS = Machine(MACHINE.name).add(A100, 4).add(H100, 4)
GPUS = TWO_MODELS.uuids
A100S, H100S = GPUS[:4], GPUS[4:]

SELECTORS = [
    ({}, GPUS),
    ({"gpupin.io/model": "H100"}, H100S),
    ({"gpupin.io/one-of": ",".join(GPUS[2:6])}, GPUS[2:6]),
    ({"gpupin.io/min-memory": "50GB", "gpupin.io/exclude": H100S[0]}, H100S[1:]),
    ({"nvidia.com/nouse-gputype": "H100"}, A100S),
]


def with_selectors(pods):
    """Gives the ordinary pods the selectors in turn. Returns the devices that will do for each."""
    allowed, selectors = {}, itertools.cycle(SELECTORS)
    for each in pods:
        if pin := each["spec"]["containers"][0].get("env"):
            devices = pin[0]["value"].split(",")
        else:
            each["metadata"]["annotations"], devices = next(selectors)
        allowed[each["metadata"]["name"]] = set(devices)
    return allowed


def run_a_burst(team):
    """Each container must get the devices that it was assigned."""
    pods = mixed_pods(20, GPUS, seed=2)
    allowed = with_selectors(pods)
    team.create_at_once(pods)
    team.wait_until_ended()

    runs = team.runs()
    assert {run.pod for run in runs} == allowed.keys(), team.failures()
    for run in runs:
        assignment = stored_assignment.decode(
            team.get(run.pod)["metadata"]["annotations"][stored_assignment.ANNOTATION]
        )
        (own,) = (each for each in assignment.containers if each.name == run.container)
        # The kubelet passes an init container's devices on in an order of its own.
        has_init = any(each.init for each in assignment.containers)
        expected = set(assignment.devices() if has_init else own.devices)
        assert len(run.devices) == len(own.devices), run
        assert set(run.devices) <= expected <= allowed[run.pod], run
