"""The scheduler's own filters, as preemption checks them on a node that it was not offered."""

import pytest

from gpupin.model.cluster.resource_names import ResourceNames
from gpupin.model.formats import keys
from gpupin.sources.objects.scheduler_filters import cannot_check, volume_claims, why_filtered_out
from gpupin.sources.objects.selection import REQUIRED
from sandbox.pods import container, pod
from tests.builders import gpus, node_manifest

MACHINE = gpus("n", labels={"zone": "a"})  # with 64 CPUs


REPELLED = "has a pod that anti-affinity keeps apart from this one"
UNTOLERATED = "is tainted x, which the pod does not tolerate"


def obstacle(*, node=None, neighbours=(), volumes=(), **fields):
    is_gpu = ResourceNames(["nvidia.com/a100"]).is_gpu
    manifest = pod(**{"gpus": 8, "schedulerName": keys.SCHEDULER_NAME} | fields)
    return why_filtered_out(
        manifest, node_manifest(MACHINE, **node or {}), neighbours, volumes, is_gpu
    )


def cpu(amount, **fields):
    return container(resources={"requests": {"cpu": amount}}, **fields)


def towards_pods(kind, topology=keys.HOSTNAME_LABEL):
    term = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": topology}
    return {"affinity": {kind: {REQUIRED: [term]}}}


def volume_in(zone):
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}
    return {"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}}


BUSY = [pod(containers=[cpu("60")])]
WEB = [pod(labels={"app": "web"})]
PORT = {"containers": [container(ports=[{"containerPort": 1, "hostPort": 80}])]}
SIDECAR = cpu("3", restartPolicy="Always")
MANAGED = container(resources={"limits": {keys.MANAGED_RESOURCE: "1"}})

CASES = {
    "GPUs are for the ledger to count": ({}, None),
    "so are renamed ones": ({"resource": "nvidia.com/a100"}, None),
    "but no network card": (
        {"resource": "nvidia.com/hostdev"},
        "has too little nvidia.com/hostdev left",
    ),
    "and the limit that routes a pod": ({"containers": [MANAGED]}, None),
    "node selector": (
        {"nodeSelector": {"zone": "b"}},
        "is ruled out by the pod's nodeSelector zone=b",
    ),
    "cordon": ({"node": {"unschedulable": True}}, "is cordoned"),
    "taint": ({"node": {"taints": [{"key": "x", "effect": "NoSchedule"}]}}, UNTOLERATED),
    "just enough CPU": ({"containers": [cpu("4000m")], "neighbours": BUSY}, None),
    "too little": ({"containers": [cpu("4001m")], "neighbours": BUSY}, "has too little cpu left"),
    "init container": (
        {"initContainers": [cpu("3")], "containers": [cpu("3")], "neighbours": BUSY},
        None,
    ),
    "sidecar": (
        {"initContainers": [SIDECAR], "containers": [cpu("3")], "neighbours": BUSY},
        "has too little cpu left",
    ),
    "overhead": ({"overhead": {"cpu": "5"}, "neighbours": BUSY}, "has too little cpu left"),
    "pod count": ({"neighbours": [pod()] * 250}, "has too little pods left"),
    "host port": (PORT | {"neighbours": [pod(**PORT)]}, "has a pod on the same host port"),
    "anti-affinity, met": (towards_pods("podAntiAffinity") | {"neighbours": BUSY}, None),
    "anti-affinity": (towards_pods("podAntiAffinity") | {"neighbours": WEB}, REPELLED),
    "a neighbour's": (
        {"labels": {"app": "web"}, "neighbours": [pod(**towards_pods("podAntiAffinity"))]},
        REPELLED,
    ),
    "volumes within reach": ({"volumes": [{"spec": {}}, volume_in("a")]}, None),
    "a volume elsewhere": ({"volumes": [volume_in("b")]}, "is out of reach of the pod's volume"),
}


@pytest.mark.parametrize(("fields", "expected"), CASES.values(), ids=CASES)
def test_what_keeps_a_pod_off_the_node(fields, expected):
    assert obstacle(**fields) == expected


@pytest.mark.parametrize(
    ("fields", "volumes", "part"),
    [
        (towards_pods("podAntiAffinity"), [volume_in("a")], None),
        (towards_pods("podAntiAffinity", "zone"), [], "affinity to pods on other nodes"),
        (towards_pods("podAffinity"), [], "affinity to pods on other nodes"),
        (
            {"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]},
            [],
            "topology spreading",
        ),
        ({"resourceClaims": [{"name": "nic"}]}, [], "resource claims"),
        ({}, [None], "unbound volume claim"),
        ({}, [{"spec": {"accessModes": ["ReadWriteOncePod"]}}], "ReadWriteOncePod volume"),
    ],
)
def test_what_only_the_scheduler_can_judge(fields, volumes, part):
    assert cannot_check(pod(**fields), volumes) == part


def test_an_ephemeral_volume_has_a_claim_too():
    volumes = [
        {"name": "data", "persistentVolumeClaim": {"claimName": "corpus"}},
        {"name": "scratch", "ephemeral": {}},
        {"name": "tmp", "emptyDir": {}},
    ]
    assert list(volume_claims(pod("job", volumes=volumes))) == ["corpus", "job-scratch"]
