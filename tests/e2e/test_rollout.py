"""The chart's `relay.nodeSelector`, with the rollout's own account."""

import pytest

from gpupin.model.formats import keys
from gpupin.sources.objects.nodes import NODES
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.e2e.accounts import try_as
from tests.e2e.cluster import A, B
from tests.e2e.relays import add_node, behind_a_relay, node_of, run_plugin, status_of

pytestmark = pytest.mark.slow

POOL = {"pool": "shared"}
VALUES = {"relay": {"nodeSelector": POOL, "mode": "exact"}}


def label(cluster, machine, labels):
    cluster.kube.patch(f"{NODES}/{machine.name}", {"metadata": {"labels": labels}})


def is_marked(cluster, machine):
    return keys.RELAY_SELECTED in node_of(cluster, machine)["metadata"]["annotations"]


def test_relays_follow_the_labels_but_an_admins_own_choices_stand(cluster):
    old, other = add_node(cluster, "gpu-old"), add_node(cluster, "gpu-other")
    new = add_node(cluster, "gpu-new", labels=POOL)
    wait_for("the label of a node that has no plugin yet", lambda: status_of(cluster, new)["mode"])
    run_plugin(cluster, "nvidia-device-plugin", old, other, new, B)
    assert behind_a_relay(cluster) == {new.name}

    label(cluster, old, POOL)
    assert cluster.gpupin("relay", "enable", other.name).exit_code == 0
    wait_for("both relays", lambda: is_marked(cluster, old) and is_marked(cluster, new))
    assert behind_a_relay(cluster) == {old.name, other.name, new.name}
    assert [status_of(cluster, each)["mode"] for each in (old, other)] == ["exact", "fence"]

    assert cluster.gpupin("relay", "disable", new.name).exit_code == 0
    label(cluster, old, {"pool": None})
    wait_for("its relay to go", lambda: not is_marked(cluster, old))
    assert behind_a_relay(cluster) == {other.name}


def test_it_may_change_only_the_relays_keys_and_delete_only_plugin_pods(cluster, team):
    def refusal(*arguments):
        return try_as(cluster, "rollout", *arguments)

    assert refusal("label", "node", A.name, f"{keys.RELAY_LABEL}=fence") == ""
    for change in (("label", "node", A.name, "zone-"), ("taint", "node", A.name, "a:NoSchedule")):
        assert "only the relay label and annotations" in refusal(*change)
    team.create(pod("job"))
    deletion = ("delete", "--namespace", team.name, "pod", "job")
    assert "only the pods of NVIDIA's device plugin" in refusal(*deletion)
