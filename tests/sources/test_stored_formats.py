"""What version 0.1 stores on nodes. These literals may never be edited, only joined by others."""

import json

import msgspec

from gpupin.model.devices import Device
from gpupin.model.holds import Hold
from gpupin.sources.holds import WireConfigMap
from gpupin.sources.nodes import WireNode

GPU = "GPU-b4895dbf-9350-2524-a89b-98161ddd9fe4"
MIG = "MIG-7089d0f3-293f-58c9-8f8c-5ea666eedbde"
INVENTORY = (
    f'{{"version":1,"gpus":[{{"uuid":"{GPU}","index":0,"model":"H100","memoryMiB":81559,'
    '"pciAddress":"00000000:07:00.0","migMode":"enabled",'
    '"migProfiles":[{"name":"3g.40gb","memoryMiB":40448,"instances":2}],'
    f'"slices":[{{"uuid":"{MIG}","profile":"3g.40gb","memoryMiB":40448,"gpuInstance":2}}],'
    '"lost":false}]}'
)


def node(annotations):
    metadata = {
        "name": "n",
        "labels": {f"uuid.gpupin.io/{MIG}": "true"},
        "annotations": annotations,
    }
    return msgspec.convert({"metadata": metadata}, WireNode)


def test_version_1_opens_whole():
    stored = node(
        {
            "gpupin.io/inventory": INVENTORY,
            "gpupin.io/cordoned": f"{GPU},{MIG}",
            "gpupin.io/reserved": f'{{"{MIG}":["a","b"]}}',
        }
    )
    model = stored.to_model()
    (gpu,), (read,) = json.loads(INVENTORY)["gpus"], stored.inventory().gpus
    assert gpu.items() <= json.loads(msgspec.json.encode(read)).items()
    assert model.devices[MIG] == Device(MIG, "H100", 40448, 0, GPU, 2, "3g.40gb", labelled=True)
    assert (model.cordoned, model.reserved) == ({GPU, MIG}, {MIG: ("a", "b")})


def test_an_inventory_from_the_future_is_reported_and_labels_still_count():
    model = node({"gpupin.io/inventory": '{"version": 2}'}).to_model()
    assert list(model.devices) == [MIG]
    assert "from a newer gpupin" in model.problems[0]


def test_version_1_of_the_holds_opens_whole():
    text = '{"version":1,"holds":[{"pod":"u","node":"n","until":1060.5,"preempted":true}]}'
    assert WireConfigMap(data={"holds": text}).holds() == [Hold("u", "n", 1060.5, preempted=True)]
