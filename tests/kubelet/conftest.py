"""One real kubelet for all of these tests, with gpupin installed."""

import pytest

from gpupin.model.formats import keys
from sandbox.real_node.cluster import VALUES
from sandbox.real_node.remote import real_cluster
from sandbox.real_node.team import collisions
from tests.kubelet.node import MACHINE, PROMPT

LOG_LINES = 60


@pytest.fixture(scope="package")
def shared_cluster(namespaces):
    with real_cluster(MACHINE) as cluster:
        cluster.node.boot(PROMPT)
        cluster.node.helm_install(VALUES)
        cluster.wait_until_offered(MACHINE.uuids, by_relay=False)
        yield cluster


@pytest.fixture
def machine():
    """A test that needs other hardware parametrizes this."""
    return MACHINE


@pytest.fixture
def mode():
    return keys.FENCE_MODE


@pytest.fixture
def cluster(shared_cluster, machine, mode):
    """With all of the machine's devices free and behind the relay."""
    if shared_cluster.relay_mode() != mode:
        shared_cluster.enable_relay(mode)
    if shared_cluster.machine != machine:
        shared_cluster.change_hardware(machine)
    shared_cluster.wait_until_offered(machine.uuids)
    yield shared_cluster
    for name in ("kubelet", "plugin", "agent", "relay", "pods/*/extender"):
        for log in shared_cluster.logs.glob(f"{name}.log"):  # pytest shows it if the test failed
            print(f"--- {name}", *log.read_text().splitlines()[-LOG_LINES:], sep="\n")
    shared_cluster.node.set_outside_use([])
    shared_cluster.patch_node_metadata(annotations={keys.CORDONED: None, keys.RESERVED: None})


@pytest.fixture
def new_team(cluster, request):
    """Unless a test is marked otherwise, no pod may fail and no device may have two holders."""
    teams = []

    def create(**options):
        teams.append(cluster.new_team(**options))
        return teams[-1]

    yield create
    failures = [team.failures() for team in teams]
    runs = [run for team in teams for run in team.runs()]
    print("--- running", *(run for run in runs if run.running), sep="\n")
    print("--- relay status", *cluster.relay_status().values(), sep="\n")
    for team in teams:
        team.clear()
    assert request.node.get_closest_marker("pods_fail") or not any(failures), failures
    assert request.node.get_closest_marker("pods_share") or collisions(runs) == []


@pytest.fixture
def team(new_team):
    return new_team()
