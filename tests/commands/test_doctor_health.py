"""What `doctor` says of sick, lost and swapped GPUs."""

import json
import time

import pytest
from msgspec.structs import replace

from gpupin.model.cluster.readings import Reading
from gpupin.model.formats import keys
from gpupin.model.formats.signals import Signals, Xid
from gpupin.sources.feed import Telemetry
from sandbox.hardware import H100, Machine
from sandbox.pods import pod
from tests.builders import GPU, gpus
from tests.commands.canned import CannedCluster, workload

(CARD,) = gpus("n", 1).gpus
OLD, NEW = (Machine(name).add(H100, slices=["3g.40gb"]).gpus[0] for name in ("old", "new"))


def findings(cluster, uuid):
    return [finding for finding in cluster.findings() if uuid in finding]


@pytest.mark.parametrize(
    ("signals", "cordoned", "level", "words"),
    [
        (Signals(remap_failed=True), "", "fail", "replace the GPU"),
        (Signals(remap_failed=True), CARD.uuid, "warn", "replace the GPU"),
        (Signals(remapped_rows=1), "", "warn", "needs no repair"),
    ],
)
def test_a_sick_gpu_fails_until_an_admin_has_cordoned_it(signals, cordoned, level, words):
    cluster = CannedCluster()
    machine = Machine("n", [replace(CARD, health=signals)])
    cluster.add_node(machine, annotations={keys.CORDONED: cordoned})
    (finding,) = findings(cluster, CARD.uuid)
    assert (finding.startswith(level), words in finding) == (True, True)


def test_a_pin_of_a_swapped_cards_slice_is_offered_the_new_cards_slices():
    cluster, (old_slice,) = CannedCluster(), OLD.slices
    reserved = {keys.RESERVED: json.dumps({old_slice.uuid: ["team"]})}
    cluster.add_node(Machine("n", [replace(NEW, replaces=OLD.uuids())]), annotations=reserved)
    cluster.add(workload("CronJob", pod(pin=old_slice.uuid), name="nightly"))
    said = "\n".join(findings(cluster, old_slice.uuid))
    assert "still pinned by CronJob team/nightly" in said
    assert f"a slice of {NEW.uuid}: {NEW.slices[0].uuid} (3g.40gb)" in said
    assert f"Run: gpupin release {old_slice.uuid}" in said


def test_a_card_that_was_moved_is_to_be_retired_on_its_old_node_and_keeps_its_pins():
    cluster = CannedCluster()
    cluster.add_node(Machine("from", [replace(CARD, lost=True)]))
    cluster.add_node(Machine("swapped", [replace(NEW, replaces=[CARD.uuid])]))
    cluster.add_node(Machine("to", [CARD]))
    cluster.add(workload("Deployment", pod(pin=CARD.uuid)))
    (finding,) = findings(cluster, CARD.uuid)
    assert finding.endswith(f"which to has now Run: gpupin retire {CARD.uuid}")


def test_a_card_that_the_plugin_offers_and_the_agent_cannot_read_is_named():
    cluster, machine = CannedCluster(), gpus("n", 3)
    annotations = cluster.add_node(machine, offers={GPU: 4})["metadata"]["annotations"]
    said = "fail the agent on n cannot read 1 of the 4 nvidia.com/gpu that the device plugin offers"
    assert cluster.about(said)
    gone = {"unidentified": [{"index": 2, "error": "GPU is lost", "broken": True}]}
    annotations[keys.INVENTORY] = json.dumps(json.loads(annotations[keys.INVENTORY]) | gone)
    assert cluster.about(f"{said}: GPU 2 (GPU is lost)")


def test_a_card_that_fell_off_the_bus_fails_with_its_xid_and_its_pod(monkeypatch):
    def show_the_xid(telemetry):
        signals = Signals(xids=(Xid(79, int(time.time())),))
        reading = Reading(CARD.uuid, None, time.time(), pods=("team/train",), signals=signals)
        telemetry._ledger.record(reading)

    monkeypatch.setattr(Telemetry, "_poll", show_the_xid)
    cluster = CannedCluster()
    cluster.add_node(Machine("n", [replace(CARD, lost=True)]))
    cluster.add(pod(gpus=1, nodeName="n"))
    (finding,) = cluster.about("has lost", "--prometheus-url=http://127.0.0.1:1")
    assert finding.startswith(f"fail n has lost {CARD.uuid}")
    assert "after XID 79, fell off the bus. It is held by team/train" in finding
