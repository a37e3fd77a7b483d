"""What version 0.1 stores on nodes. These literals may never be edited, only joined by others."""

import json

import msgspec

from gpupin.model.cluster.devices import Device
from gpupin.model.formats.line import StoredLine
from gpupin.model.formats.plans import Plans
from gpupin.model.state.holds import Hold
from gpupin.sources.objects.config_maps import ConfigMap
from gpupin.sources.objects.holds import StoredHolds
from gpupin.sources.objects.nodes import WireNode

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
    holds = ConfigMap(data={"holds": text}).decoded("holds", StoredHolds).holds
    assert holds == [Hold("u", "n", 1060.5, preempted=True)]


def test_version_1_of_the_plans_opens_whole():
    text = (
        '{"version":1,"plans":{"u":{"node":"n","victims":["v"],"reason":"priority","madeAt":1.5,'
        '"waitUntil":31.5,"byScheduler":true,"isCarriedOut":true,"isExtended":true}},'
        '"pauses":{"w":{"failures":2,"since":1.5,"until":61.5,"takenBy":"x","wasOutranked":true}},'
        '"notices":{"v/lab":{"until":3601.5,"protectedUntil":7201.5}},"evictedAt":[1.5],'
        '"reclaimNotices":{"v/unused":{"since":1.5,"until":2.5,"protectedUntil":3.5,"limit":60.0}},'
        '"reclaimedFrom":{"0123456789abcdef":61.5}}'
    )
    plans = ConfigMap(data={"plans": text}).decoded("plans", Plans)
    assert json.loads(msgspec.json.encode(plans)) == json.loads(text)


def test_version_1_of_the_line_opens_whole():
    text = (
        '{"version":1,"turns":[{"pod":"u","hold":{"node":"n","since":1.5,"startsBy":9.5}},'
        '{"pod":"v","heldBefore":86400.0,"passedOver":"time-is-up"}]}'
    )
    line = ConfigMap(data={"line": text}).decoded("line", StoredLine)
    assert json.loads(msgspec.json.encode(line)) == json.loads(text)


def test_health_notes_and_recoveries_open_whole():
    health = '"health":{"uncorrectableErrors":2,"remapFailed":true,"since":1767225600}'
    inventory = INVENTORY.replace('"lost":false', f'"lost":false,{health},"replaces":["GPU-old"]')
    note = '{"since":"2026-01-01T00:00:00Z","reason":"fan noise"}'
    dismissed = '["bad memory could not be remapped at 1767225600"]'
    recovery = f'{{"at":"2026-01-02T00:00:00Z","dismissed":{dismissed}}}'
    model = node(
        {
            "gpupin.io/inventory": inventory,
            "gpupin.io/cordoned": GPU,
            "gpupin.io/cordon-notes": f'{{"{GPU}":{note},"{MIG}":{note.replace("fan", "old")}}}',
            "gpupin.io/recovered": f'{{"{GPU}":{recovery}}}',
        }
    ).to_model()
    assert model.health_of(model.devices[MIG]).cause == "2 uncorrectable memory errors"
    assert model.cordon_note(model.devices[MIG]).reason == "fan noise"  # its own cordon has ended
    assert (model.replaced_by, model.problems) == ({"GPU-old": GPU}, ())
