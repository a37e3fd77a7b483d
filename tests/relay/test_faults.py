"""The device plugin's fault reports, and what is kept on disk."""

import threading

import pytest

from gpupin.errors import GpupinError
from gpupin.model.cluster import nodes
from gpupin.model.cluster.devices import Device
from gpupin.model.formats.relay_status import RelayDevice
from gpupin.model.formats.signals import Signals
from node_agent.relay.fence import Memory
from node_agent.relay.store import Store
from sandbox.hardware import H100, Machine
from tests.builders import node_of
from tests.relay.node import GPU, GPUS, A, B, Node


@pytest.fixture
def node():
    node = Node()
    node.plugin_reports(A)
    return node


def restart_plugin(node):
    node.fence.faults.plugin_stopped(GPU)
    node.plugin_reports()


def repair(node):
    node.restrict(cordoned=[A])
    node.restrict()


def test_a_faulty_device_is_not_called_hidden(node):
    assert (A in node.shown, node.refusal(A)) == (False, "faulty")
    assert node.device(A) == RelayDevice(uuid=A, resource=GPU, faulty=True)


def test_a_fault_of_one_replica_is_a_fault_of_all():
    node = Node([A, B], replicas=2)
    node.plugin_reports(f"{A}::1")
    assert node.shown == {f"{B}::0", f"{B}::1"}


def test_a_fault_of_one_slice_is_a_fault_of_its_card():
    card, other = Machine("n").add(H100, 2, slices=["1g.10gb"] * 2).gpus
    node = Node([part.uuid for gpu in (card, other) for part in gpu.slices])
    node.fence.put_node(node_of(Machine("n", [card, other])))
    node.plugin_reports(card.slices[0].uuid)
    assert node.shown == {part.uuid for part in other.slices}
    assert node.device(card.slices[1].uuid).faulty


def test_a_restart_clears_a_report_of_every_device_but_for_what_is_known_otherwise(node):
    restart_plugin(node)
    node.fence.put_node(nodes.Node("n", {B: Device(B)}, signals={B: Signals(needs_reset=True)}))
    for count in range(len(GPUS)):  # the plugin sends its list once for each
        node.plugin_reports(*GPUS[: count + 1])
    assert (node.shown, node.fence.memory().faulty) == (set(), {A, B})
    restart_plugin(node)
    assert {device.uuid for device in node.fence.status().devices if device.faulty} == {A, B}


def test_a_fault_outlasts_the_plugin_and_the_relay(node):
    restart_plugin(node)
    assert A not in node.shown
    assert A not in Node(memory=node.fence.memory()).shown


def test_the_plugin_that_reported_a_fault_can_take_it_back(node):
    node.plugin_reports()
    assert node.shown == set(GPUS)


def test_uncordoning_clears_a_fault_unless_the_plugin_still_reports_it(node):
    repair(node)
    assert A not in node.shown
    restart_plugin(node)
    repair(node)
    assert node.shown == set(GPUS)


def test_a_reboot_clears_faults_and_keeps_holders(node, tmp_path):
    node.run("job", B)
    memory = node.fence.memory()
    Store(tmp_path, "first boot").save(memory)
    assert Store(tmp_path, "first boot").load() == memory != Memory(memory.holders)
    assert Store(tmp_path, "second boot").load() == Memory(memory.holders)


def test_a_damaged_file_does_not_keep_the_relay_down(tmp_path, caplog):
    (tmp_path / "relay.json").write_text("{")
    assert Store(tmp_path, "boot").load() == Memory()
    assert "relay.json is unreadable" in caplog.text


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    with pytest.raises(GpupinError, match=r"state in .*absent/gpupin"):
        Store(tmp_path / "absent" / "gpupin", "boot")


def test_a_second_relay_waits_for_the_first(tmp_path):
    Store(tmp_path, "boot").wait_for_lock()
    second = threading.Thread(target=Store(tmp_path, "boot").wait_for_lock, daemon=True)
    second.start()
    second.join(0.2)
    assert second.is_alive()
