"""From the agent's inventory to what the kubelet is shown."""

import json

import msgspec
from msgspec.structs import replace

from gpupin.model.cluster.health import to_dismiss
from gpupin.model.formats import keys
from gpupin.model.formats.signals import Signals
from gpupin.sources.objects.nodes import WireNode
from node_agent.relay.fence import MAX_GRACE_SECONDS
from sandbox.hardware import H100, Machine
from tests.builders import node_manifest
from tests.relay.node import Node

MACHINE = Machine("n").add(H100, slices=["3g.40gb", "1g.10gb"]).add(H100)
*SLICES, WHOLE = MACHINE.uuids
DOUBLE_BIT = Signals(uncorrectable_errors=1, since=900)


def tell(node, signals, recovered_on=None):
    """The node's first GPU, which is split, shows these signals."""
    machine = Machine("n", [replace(MACHINE.gpus[0], health=signals), MACHINE.gpus[1]])
    recovery = {"at": f"{recovered_on}T00:00:00Z", "dismissed": to_dismiss([signals])}
    annotations = recovered_on and {keys.RECOVERED: json.dumps({machine.gpus[0].uuid: recovery})}
    wire = msgspec.convert(node_manifest(machine, annotations=annotations), WireNode)
    node.fence.put_node(wire.to_model())
    node.wait(MAX_GRACE_SECONDS)


def test_a_sick_gpu_is_hidden_but_for_what_a_pod_holds_and_comes_back():
    node = Node(MACHINE.uuids)
    job = node.run("job", SLICES[0])
    tell(node, DOUBLE_BIT)
    assert (node.shown, node.refusal(SLICES[1])) == ({SLICES[0], WHOLE}, "sick")
    node.end(job)
    assert node.shown == {WHOLE}
    tell(node, Signals(remapped_rows=1))
    assert node.shown == set(MACHINE.uuids)


def test_each_recovery_also_ends_a_fault_that_only_the_relay_remembers():
    node = Node(MACHINE.uuids)
    for day in ("2026-01-01", "2026-01-02"):
        node.plugin_reports(*SLICES)
        node.fence.faults.plugin_stopped(keys.GPU_RESOURCE)
        node.plugin_reports()
        assert node.shown == {WHOLE}
        tell(node, DOUBLE_BIT, recovered_on=day)
        assert node.shown == set(MACHINE.uuids)
