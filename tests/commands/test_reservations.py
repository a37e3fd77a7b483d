"""`gpupin reservation`, and what `explain` and `doctor` say of reservations."""

import json

import pytest
import yaml

from gpupin.model.formats import keys
from sandbox.pods import container, pod
from tests.builders import GPU, gpus, with_relay
from tests.commands.canned import CannedCluster

MACHINE = gpus("n", 2)
CREATE = ("reservation", "create", "class", "-n", "students", "--time-zone", "Europe/Berlin")


@pytest.fixture
def cluster():
    cluster = CannedCluster()
    node = cluster.add_node(MACHINE, **with_relay(MACHINE, "exact", {0: {"holders": ("uid-2",)}}))
    node["status"]["allocatable"] |= {"cpu": "4", "pods": "110"}
    status = {"phase": "Active", "devices": MACHINE.uuids, "observedGeneration": 0}
    spec = {"namespaces": ["vision"], "nodes": ["n"], "lend": True}
    cluster.add({"kind": "GPUReservation", "metadata": {"name": "lab"}}, spec=spec, status=status)
    return cluster


def explained(cluster, namespace, **fields):
    manifest = json.dumps(pod(**fields))
    return cluster.run("explain", "-f", "-", "-n", namespace, input=manifest).stdout


def test_a_dry_run_needs_no_cluster_and_echoes_the_times_with_their_zone():
    flags = (*CREATE, "--count", "8", "--model", "H100", "--repeat", "0 9 * * TUE", "--for", "3h")
    flags += ("--from", "2100-03-22", "--dry-run")
    assert yaml.safe_load(CannedCluster().run(*flags, "-o", "yaml").stdout)["spec"] == {
        "namespaces": ["students"],
        "count": 8,
        "selector": {"model": "H100"},
        "start": "2100-03-21T23:00:00Z",
        "repeat": {"schedule": "0 9 * * TUE", "duration": "3h", "timeZone": "Europe/Berlin"},
    }
    said = CannedCluster().run(*flags).stdout
    assert "from Tue 2100-03-23 09:00 CET, until Tue 2100-03-23 12:00 CET (Europe/Berlin)" in said
    assert "from Tue 2100-03-30 09:00 CEST" in said


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("", "Give one of --node, --device and --count"),
        ("--node n --count 1", "Give one of"),
        ("--node n --model H100", "go only with --count"),
        ("--count 1 --repeat @daily", "such as --for 3h"),
        ("--count 1 --for 3", "--for takes a duration"),
        ("--count 1 --for 3h --until tomorrow", "not both"),
        ("--count 1 --from 2100-01-02 --until 2100-01-01", "not after its start, Sat 2100-01-02"),
        ("--count 1 --until 2020-01-01", "not after now"),
        ("--count 1 --repeat weekly --for 1h", "as in a CronJob"),
        ("--count 1 --for 999999999w", "duration"),
        ("--count 1 --time-zone Berlin", "is no time zone"),
    ],
)
def test_a_slip_in_the_flags_is_named(flags, advice):
    result = CannedCluster().run(*CREATE, "--dry-run=client", *flags.split())
    assert (result.exit_code > 0, advice in result.stderr) == (True, True), result.stderr


def test_explain_names_the_reservation_and_the_borrower_that_would_go(cluster):
    cluster.add(pod("guest", gpus=1, nodeName="n", annotations={keys.BORROWED: "lab"}))
    assert 'lends to pods with the annotation gpupin.io/borrow: "true"' in explained(
        cluster, "team", gpus=1
    )
    assert "It would borrow there" in explained(
        cluster, "team", gpus=1, annotations={keys.BORROW: "true"}
    )
    assert "n: would evict team/guest" in explained(cluster, "vision", gpus=2)
    assert "it has borrowed from lab" in cluster.run("explain", "guest").stdout


def test_explain_says_when_cpu_stops_an_owner(cluster):
    def needing(cpus):
        return {"gpus": 1, "containers": [container(resources={"limits": {"cpu": cpus, GPU: "1"}})]}

    cluster.add(pod("colleague", nodeName="n", **needing("3")), "vision")
    assert "fits      n" in explained(cluster, "vision", **needing("1"))
    said = explained(cluster, "vision", **needing("2"))
    assert "too little cpu left: the pod asks for 2, and 1 is left" in said
    assert "A reservation keeps GPUs, and no CPU or memory" in said


def test_doctor_names_what_falls_short_and_the_workload_that_bypasses_it(cluster):
    owner = {"ownerReferences": [{"kind": "StatefulSet", "name": "db", "controller": True}]}
    manifest = pod("db-0", gpus=1, nodeName="n", schedulerName="other")
    cluster.add(manifest | {"metadata": manifest["metadata"] | owner})
    short = {"type": "Satisfied", "status": "False", "message": "It has 1 usable GPUs of 2."}
    status = {"phase": "Active", "conditions": [short], "observedGeneration": 1}
    metadata, spec = {"name": "class", "generation": 2}, {"namespaces": ["studnets"], "count": 2}
    cluster.add({"kind": "GPUReservation", "metadata": metadata}, spec=spec, status=status)
    found = "\n".join(cluster.about("reservation"))
    assert "fail reservation class is not satisfied. It has 1 usable GPUs of 2." in found
    assert "fail the status of reservation class is out of date" in found
    assert "is for studnets, which does not exist" in found
    assert "StatefulSet team/db is on GPUs of reservation lab" in found
