"""Sick, lost and swapped GPUs, from NVML and dcgm-exporter to the scheduler and the commands."""

import time

import pynvml
import pytest
from msgspec.structs import replace

from gpupin.errors import ApiError
from gpupin.model.formats import keys, uuids
from gpupin.model.formats.signals import Signals, Xid
from gpupin.settings import LedgerSettings
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.nodes import NODES
from gpupin.sources.objects.pods import pods_in
from node_agent import nvml, own_pod
from node_agent.agent import Agent
from sandbox.nvml import Hardware, Library
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.builders import gpus
from tests.e2e.cluster import B


@pytest.fixture
def machine(cluster):
    machine = gpus(f"gpu-{time.monotonic_ns()}")  # Prometheus has no past of its GPUs
    cluster.add(machine)
    wait_for("its labels", lambda: labelled(cluster, machine) == set(machine.uuids))
    return machine


def metadata(cluster, machine):
    return cluster.kube.get(f"{NODES}/{machine.name}")["metadata"]


def labelled(cluster, machine):
    return set(uuids.find_all(" ".join(metadata(cluster, machine)["labels"])))


def show(cluster, machine, position, **signals):
    machine.gpus[position] = replace(machine.gpus[position], health=Signals(**signals))
    cluster.sandbox.rewire(machine)


def ailing(cluster):
    """The labels of the extender's metric, for each GPU that has it."""
    series = (name for name in cluster.metrics() if name.startswith("gpupin_gpu_health"))
    return {uuids.find_all(name)[0]: name for name in series}


def findings(cluster):
    checks = cluster.report("doctor")["results"]
    return "\n".join(f"{c['finding']} -> {c['remedy']}" for c in checks if c["level"] != "ok")


def test_sick_gpus_get_no_new_pod_until_they_are_well_or_recovered(cluster, machine, team):
    by_xid, by_nvml, by_its_own_bug, _ = machine.uuids
    team.create(pod("running", pin=by_nvml))
    team.wait_until_running("running")
    show(cluster, machine, 0, xids=(Xid(48),))
    show(cluster, machine, 1, uncorrectable_errors=2)
    show(cluster, machine, 2, xids=(Xid(31),))
    wait_for("both faults", lambda: ailing(cluster).keys() == {by_xid, by_nvml})
    assert 'action="reset"' in ailing(cluster)[by_xid]
    assert 'status="sick"' in ailing(cluster)[by_xid]

    with pytest.raises(ApiError, match=r"is sick \(2 uncorrectable memory errors\)"):
        team.create(pod("refused", pin=by_nvml))
    team.create(pod("waiting", pin=by_xid))
    team.wait_until_waiting("waiting", "sick (XID 48")
    events = f"/api/v1/namespaces/{team.name}/events"
    (event,) = wait_for(
        "an Event", lambda: cluster.kube.items(events, {"fieldSelector": "reason=GPUSick"})
    )
    assert (event["involvedObject"]["name"], "reset the GPU" in event["message"]) == (
        "running",
        True,
    )
    assert f"2 uncorrectable memory errors. It is held by {team.name}/running" in findings(cluster)

    said = cluster.gpupin("recover", uuids.short(by_xid), by_its_own_bug).stdout.splitlines()
    assert said[0].startswith(f"{by_xid} on {machine.name} recovered; it was sick (XID 48")
    assert said[1].endswith("already healthy")
    team.wait_until_running("waiting")
    show(cluster, machine, 1)
    wait_for("the signal to clear", lambda: not ailing(cluster))
    assert team.running().keys() == {"running", "waiting"}


def test_a_lost_gpu_keeps_its_label_and_doctor_leads_through_the_swap(cluster, machine, team):
    _, old, _, unused = machine.uuids
    new = gpus("spare").gpus[1]
    team.create(pod("running", pin=old))
    team.wait_until_running("running")
    template = pod(pin=old, labels={"app": "train"})
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "train"}}, "template": template}
    deployments = f"/apis/apps/v1/namespaces/{team.name}/deployments"
    cluster.kube.create(deployments, {"metadata": {"name": "train"}, "spec": spec})
    cluster.cleanup.callback(cluster.kube.delete, f"{deployments}/train")

    reserved = cluster.gpupin("reserve", uuids.short(old), "-n", f"{team.name},tpyo")
    assert reserved.stderr.count("there is no namespace") == 1
    assert 'there is no namespace "tpyo"' in reserved.stderr
    cordoned = cluster.gpupin("cordon", uuids.short(old), "--reason", f"like {unused},\nbut worse")
    assert "That leaves 3 more to pins only" in cordoned.stderr
    assert "already cordoned" in cluster.gpupin("cordon", old).stdout
    assert metadata(cluster, machine)["annotations"][keys.CORDONED] == old
    assert "is not lost" in cluster.gpupin("retire", unused).stderr

    machine.gpus[1:] = [new, machine.gpus[2]]
    cluster.sandbox.rewire(machine)
    wait_for("the new card", lambda: new.uuid in labelled(cluster, machine))
    assert {old, unused} < labelled(cluster, machine)
    found = findings(cluster)
    for words in (
        f"still pinned by Deployment {team.name}/train, Pod {team.name}/running",
        f"-> Pin what is in its slot now: {new.uuid}",
        f'still cordoned for "like {unused}, but worse" -> Run: gpupin uncordon {old}',
        f"-> Run: gpupin reserve {new.uuid} -n {team.name},tpyo && gpupin release {old}",
        f"has lost {unused}",
    ):
        assert words in found

    assert cluster.gpupin("retire", uuids.short(unused)).stdout.endswith("retired\n")
    wait_for("the retired GPU to go", lambda: unused not in labelled(cluster, machine))
    assert old in labelled(cluster, machine)
    team.delete("running")
    wait_for("the replaced GPU to go", lambda: old not in labelled(cluster, machine))
    for command in ("uncordon", "release"):
        assert cluster.gpupin(command, uuids.short(old)).exit_code == 0
    assert (
        metadata(cluster, machine)["annotations"]
        .keys()
        .isdisjoint([keys.CORDONED, keys.CORDON_NOTES, keys.RESERVED])
    )


def test_an_agent_without_nvml_gets_a_new_pod_and_may_delete_no_other(
    cluster, machine, monkeypatch, tmp_path
):
    def pod_on(node):
        found = cluster.kube.items(pods_in("gpupin"), {"fieldSelector": f"spec.nodeName={node}"})
        return found[0]["metadata"] if found else {}

    first = pod_on(machine.name)
    kube = Kube(str(cluster.sandbox.kubelets.local[first["uid"]].directory / "kubeconfig"))
    with pytest.raises(ApiError, match="only its own pod"):
        kube.delete(f"{pods_in('gpupin')}/{pod_on(B.name)['name']}", {"dryRun": ["All"]})

    # A second agent, with the first one's token, on a machine whose driver is loaded.
    no_library = Hardware([], {"InitWithFlags": pynvml.NVML_ERROR_LIBRARY_NOT_FOUND})
    monkeypatch.setattr(pynvml, "nvmlLib", Library(lambda: no_library))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setattr(own_pod, "DRIVER", tmp_path)
    agent = Agent(kube, machine.name, first["name"], LedgerSettings())
    for _ in range(own_pod.FAILURES_BEFORE_REPLACING):
        with pytest.raises(nvml.NotStartedError):
            agent.sync()
    wait_for("a new pod", lambda: pod_on(machine.name).get("uid") not in (None, first["uid"]))
