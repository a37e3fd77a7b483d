"""A small cluster, and admission against it."""

import jsonpatch
from msgspec.structs import replace

from gpupin.model.formats import keys
from gpupin.settings import AdmissionSettings
from sandbox.hardware import H100, Machine
from tests.builders import gpus, node_of, slice_of
from webhook.admission import Mode, Namespace
from webhook.decide import decide
from webhook.nearest import DeviceIndex

ONE = gpus("one", labels={"zone": "a", "rack": "7"})
TWO = gpus("two", labels={"zone": "b"})
MIG = Machine("mig").add(H100, slices=["3g.40gb", "1g.10gb"])
KEPT = gpus("kept")
KEPT.gpus[2] = replace(KEPT.gpus[2], lost=True)
DRA = gpus("dra", uses_dra=True)
A, B, ELSEWHERE = *ONE.uuids[:2], TWO.uuids[0]

RESTRICTIONS = {keys.CORDONED: KEPT.uuids[0], keys.RESERVED: f'{{"{KEPT.uuids[1]}": ["vision"]}}'}
INDEX = DeviceIndex(
    [
        *map(node_of, (ONE, TWO, MIG)),
        node_of(KEPT, annotations=RESTRICTIONS),
        node_of(DRA, agent=False),
    ]
)
INDEX.directory.put_slice(slice_of(DRA))


def verdict(manifest, *, namespace="team", mode=Mode.ENFORCE, isolated=False, **settings):
    policy = Namespace(namespace, mode, isolated)
    return decide(manifest, policy, INDEX, AdmissionSettings(**settings))


def admitted(manifest, **options):
    """The pod as stored. A second pass must leave it alone."""
    first = verdict(manifest, **options)
    assert first.refusals == []
    result = jsonpatch.apply_patch(manifest, first.patch)
    second = verdict(result, **options)
    assert (second.refusals, second.patch) == ([], [])
    return result


def refusal(manifest, **options):
    (message,) = verdict(manifest, **options).refusals
    return message


def required(*terms):
    selector = {"nodeSelectorTerms": list(terms)}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": selector}}


def expression(key, operator, *values):
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def on_device(uuid):
    return expression(keys.UUID_LABEL + uuid, "Exists")


def variable(manifest, position=0, kind="containers"):
    env = manifest["spec"][kind][position].get("env", [])
    return {entry["name"]: entry.get("value") for entry in env}.get(keys.VISIBLE_DEVICES)


def env(**values):
    """An env list, in which `V` stands for the variable, and a dict for a valueFrom."""
    return [
        {
            "name": keys.VISIBLE_DEVICES if name == "V" else name,
            "valueFrom" if isinstance(value, dict) else "value": value,
        }
        for name, value in values.items()
    ]
