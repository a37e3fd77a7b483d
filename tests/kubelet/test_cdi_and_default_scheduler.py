"""A cluster unlike the others' in all that can differ: CDI, the cluster's own scheduler, and a
kubelet with the --root-dir of k0s."""

import pytest

from gpupin.model.formats import keys
from sandbox.pods import pod
from sandbox.real_node.cluster import VALUES
from sandbox.real_node.remote import real_cluster
from tests.kubelet.burst import GPUS, TWO_MODELS, run_a_burst
from tests.kubelet.node import PROMPT

pytestmark = pytest.mark.slow

ROOT_DIR = "/var/lib/k0s/kubelet"
WITH_CDI = {"injection": "cdi", "routing": "default-scheduler", "relay": {"kubeletDir": ROOT_DIR}}


@pytest.fixture(scope="module")
def shared_cluster(namespaces):
    with real_cluster(TWO_MODELS) as cluster:
        cluster.node.boot(PROMPT, ROOT_DIR, with_cdi=True)
        cluster.node.helm_install(VALUES | WITH_CDI)
        cluster.wait_until_offered(GPUS, by_relay=False)
        yield cluster


@pytest.fixture
def machine():
    return TWO_MODELS


def test_a_pin_reaches_its_gpu_through_cdi_and_requests_get_the_others(cluster, team):
    pin = team.create(pod("pin", pin=GPUS[2]))
    assert pin["spec"]["schedulerName"] == "default-scheduler"
    assert team.wait_for_devices("pin") == {GPUS[2]}
    team.create(pod("rest", gpus=len(GPUS) - 1))
    assert team.wait_for_devices("rest") == set(GPUS) - {GPUS[2]}


@pytest.mark.parametrize("mode", [keys.EXACT_MODE])
def test_in_a_burst_each_container_gets_the_devices_that_it_was_assigned(team):
    run_a_burst(team)


def test_verify_passes_with_cdi_and_names_the_injection_that_does_not_fit(cluster):
    assert "passed   pin" in cluster.gpupin("verify", "--check=pin", "--check=selector")
    cluster.node.helm_install(VALUES | WITH_CDI | {"injection": "env"})
    result = cluster.node.gpupin("verify", "--check=pin")
    assert (result.returncode, "The chart's injection" in result.stderr) == (1, True)
