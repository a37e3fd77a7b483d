"""What is refused at apply: of a reservation, and of a pod that wants a reserved device."""

import msgspec
import pytest

from gpupin.model.cluster.reservations import Reservation
from gpupin.model.formats import keys
from gpupin.model.formats.reservation import Spec
from gpupin.settings import AdmissionSettings, Routing
from sandbox.hardware import H100, Machine
from sandbox.pods import pod
from tests.builders import gpus
from tests.reservations.campus import BORROWS, HOUR, MONDAY, Campus
from webhook.admission import Namespace
from webhook.decide import decide
from webhook.nearest import DeviceIndex
from webhook.reservations import decide_reservation

A, H = gpus("gpu-1"), Machine("gpu-2").add(H100, 2)
TUESDAYS = {"schedule": "0 9 * * 2", "duration": "3h"}


def reservation(name="new", **spec):
    return Reservation(name, msgspec.convert({"namespaces": ["vision"], **spec}, Spec))


def verdict(spec, *others, old=None, settings=None):
    directory = Campus(machines=[A, H]).ledger.directory
    others = [reservation(f"other-{at}", **each) for at, each in enumerate(others)]
    new, old = reservation(**spec), old and reservation(**old)
    return decide_reservation(new, old, others, directory, settings or AdmissionSettings(), MONDAY)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"nodes": ["gpu1"]}, 'there is no node "gpu1". Did you mean gpu-1?'),
        ({"devices": [A.uuids[0][:12]]}, "List the devices with: gpupin gpus"),
        (
            {"count": 1, "selector": {"model": "H200"}},
            'no GPU is of model "H200". The cluster has: NVIDIA A100',
        ),
        ({"count": 7}, "the cluster has only 6 such"),
        ({"count": 3, "selector": {"minMemory": "60GB"}}, "the cluster has only 2 such"),
        ({"count": 5, "sameNode": True}, "no node has more than 4"),
        ({"count": 2, "selector": {"nvlink": True}}, "Remove selector.nvlink"),
        ({"count": 1, "selector": {"minMemory": "40"}}, 'selector.minMemory is "40"'),
        (
            {"count": 1, "start": "2027-02-02T00:00:00Z", "end": "2027-02-01T00:00:00Z"},
            "Set a later end",
        ),
        ({"count": 1, "end": "9999-12-31T00:00:00Z"}, "leave that time out"),
        ({"count": 1, "notice": "an hour"}, "Write one such as 30m"),
        ({"count": 1, "repeat": TUESDAYS | {"schedule": "0 0 9 * * 2"}}, "five fields"),
        ({"count": 1, "repeat": TUESDAYS | {"schedule": "0 25 * * 2"}}, "bad hour"),
        ({"count": 1, "repeat": TUESDAYS | {"duration": "0h"}}, "is zero"),
        ({"count": 1, "repeat": TUESDAYS | {"timeZone": "../etc"}}, "is no time zone"),
    ],
)
def test_a_mistake_is_refused_with_the_way_out(spec, message):
    (refusal,) = verdict(spec).refusals
    assert message in refusal


@pytest.mark.parametrize(
    ("spec", "others", "message"),
    [
        (
            {"devices": A.uuids[:1]},
            [{"nodes": [A.name]}],
            f"reservation other-0 has {A.uuids[0]} now",
        ),
        (
            {"nodes": [A.name], "repeat": TUESDAYS},
            [{"nodes": [A.name], "start": "2027-06-01T10:00:00Z", "end": "2027-06-02T00:00:00Z"}],
            "at 2027-06-01T10:00:00Z",
        ),
        (
            {"count": 3},
            [{"count": 2}, {"nodes": [H.name]}],
            "with other-0, other-1 it would need 7 of 6",
        ),
        (
            {"nodes": [H.name]},
            [{"count": 1, "selector": {"model": "H100"}}],
            "it would need 3 of 2",
        ),
    ],
)
def test_a_clash_names_the_other_reservation(spec, others, message):
    (refusal,) = verdict(spec, *others).refusals
    assert message in refusal


@pytest.mark.parametrize(
    ("spec", "others"),
    [
        (
            {"count": 6, "repeat": TUESDAYS},
            [{"count": 6, "repeat": TUESDAYS | {"schedule": "0 12 * * 2"}}],
        ),
        ({"count": 2, "selector": {"model": "H100"}}, [{"count": 4}]),
        (
            {"count": 3},
            [
                {"count": 3, "end": "2027-02-01T00:00:00Z"},
                {"count": 3, "start": "2027-02-01T00:00:00Z"},
            ],
        ),
        ({"count": 6}, [{"count": 6, "end": "2027-01-01T00:00:00Z"}, {"count": 6, "notice": "?"}]),
    ],
    ids=["back to back", "other models", "one after the other", "ended or unreadable"],
)
def test_what_can_be_met_is_admitted(spec, others):
    assert verdict(spec, *others).objections == []


def test_one_that_has_gone_wrong_can_still_be_edited_but_a_sound_one_not_be_made_wrong():
    gone = {"nodes": ["removed", A.name]}
    edited = verdict(gone | {"lend": True}, old=gone)
    assert (edited.refusals, len(edited.warnings)) == ([], 1)
    assert verdict(gone, old={"nodes": [A.name]}).refusals


def test_it_is_refused_where_the_installation_could_not_keep_it():
    without_extender = AdmissionSettings(routing=Routing.NONE)
    assert "gpupin reserve" in verdict({"count": 1}, settings=without_extender).refusals[0]
    without_evictions = AdmissionSettings(preemption=False)
    assert verdict({"count": 1}, settings=without_evictions).refusals == []
    assert (
        "Remove lend" in verdict({"count": 1, "lend": True}, settings=without_evictions).refusals[0]
    )


@pytest.mark.parametrize(
    "wants", [{"pin": A.uuids[0]}, {"gpus": 1, "nodeName": A.name}], ids=["pin", "nodeName"]
)
@pytest.mark.parametrize(
    ("namespace", "fields", "start", "is_admitted"),
    [
        (Namespace("vision"), {}, None, True),
        (Namespace("team"), {}, None, False),
        (Namespace("team"), {"annotations": BORROWS}, None, True),
        (Namespace.labelled("team", BORROWS), {}, None, True),
        (Namespace.labelled("team", BORROWS), {"annotations": {keys.BORROW: "false"}}, None, False),
        (Namespace("team"), {"annotations": BORROWS, "schedulerName": "other"}, None, False),
        (Namespace("team"), {"activeDeadlineSeconds": 60}, None, False),
        (Namespace("team"), {"activeDeadlineSeconds": 60}, HOUR, True),
        (Namespace("team"), {}, 2 * HOUR, True),
    ],
)
def test_a_pod_is_refused_a_reserved_device_that_it_could_never_get(
    wants, namespace, fields, start, is_admitted
):
    world = Campus(machines=[A])
    world.reserve(nodes=[A.name], lend=True, start=start)
    index = DeviceIndex(world.ledger.directory.nodes.values())
    refusals = decide(pod(**wants, **fields), namespace, index, AdmissionSettings()).refusals
    assert ["(reservation lab)" in each for each in refusals] == [True] * (not is_admitted)


def test_a_copy_of_a_borrower_loses_the_record():
    index, copy = DeviceIndex(), pod(gpus=1, annotations={keys.BORROWED: "lab"} | BORROWS)
    result = decide(copy, Namespace("team"), index, AdmissionSettings())
    assert (keys.BORROWED in result.patched["metadata"]["annotations"], result.warnings) == (
        False,
        [],
    )
