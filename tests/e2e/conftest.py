"""One real control plane for all end-to-end tests. A module's `VALUES` are the chart's for it."""

import itertools

import pytest

from sandbox.cluster import Sandbox
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.e2e.cluster import MACHINES, Cluster

LOG_LINES = 40

numbers = itertools.count()


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox(MACHINES) as running:
        running.prometheus.wait_for_samples()
        yield running


@pytest.fixture(scope="session")
def any_cluster(sandbox):
    return Cluster(sandbox)


@pytest.fixture
def cluster(any_cluster, request):
    any_cluster.configure(getattr(request.module, "VALUES", {}))
    yield any_cluster
    for local in any_cluster.release.pods("scheduler"):  # pytest shows it if the test failed
        for name, process in local.processes.items():
            print(f"--- {name}", *process.log.read_text().splitlines()[-LOG_LINES:], sep="\n")
    assert any_cluster.reset() == [], "these devices had two holders"


@pytest.fixture
def new_namespace(cluster):
    def create(labels=None):
        cluster.namespaces.append(cluster.sandbox.namespace(f"team-{next(numbers)}", labels))
        return cluster.namespaces[-1]

    return create


@pytest.fixture
def team(new_namespace):
    return new_namespace()


@pytest.fixture
def classes(cluster, team):
    """PriorityClasses."""
    path = "/apis/scheduling.k8s.io/v1/priorityclasses"
    for name, fields in {
        "low": {"value": -10},
        "high": {"value": 1000},
        "patient": {"value": 1000, "preemptionPolicy": "Never"},
    }.items():
        cluster.kube.create(path, {"metadata": {"name": name}} | fields)
        cluster.cleanup.callback(cluster.kube.delete, f"{path}/{name}")
    trial = pod(priorityClassName="patient")
    wait_for("the classes", lambda: cluster.kube.create(f"{team.path}?dryRun=All", trial))
