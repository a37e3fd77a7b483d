"""One real control plane for all end-to-end tests. A module's `VALUES` are the chart's for it."""

import itertools

import pytest

from sandbox.cluster import Sandbox
from tests.e2e.cluster import MACHINES, Cluster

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
