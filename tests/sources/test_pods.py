import msgspec
import pytest
import yaml

from gpupin.sources.objects.nodes import WireNode
from gpupin.sources.objects.pods import WirePod
from sandbox.pods import container, pod
from tests.builders import GPU, World, real_file


def init(name, gpus=1, **fields):
    return container(name, gpus=gpus, **fields)


@pytest.mark.parametrize(
    ("inits", "count"),
    [
        ([init("a"), init("b"), init("c")], 1),
        ([init("sidecar", restartPolicy="Always")], 2),
        ([init("sidecar", restartPolicy="Always"), init("big", 3)], 4),
        ([init("big", 3), init("sidecar", restartPolicy="Always")], 3),
    ],
)
def test_the_effective_count(inits, count):
    assert msgspec.convert(pod(gpus=1, initContainers=inits), WirePod).demand().requested == (
        (GPU, count),
    )


@pytest.mark.parametrize(
    ("quantity", "count"), [(2, 2), ("2", 2), ("1k", 1000), ("2000m", 2), ("1e1", 10)]
)
def test_a_count_is_a_quantity(quantity, count):
    manifest = pod(containers=[container(resources={"limits": {GPU: quantity}})])
    assert msgspec.convert(manifest, WirePod).demand().requested == ((GPU, count),)


@pytest.mark.parametrize(
    ("kind", "name", "owner"),
    [
        ("ReplicaSet", "web-5d4f", "Deployment/web"),
        ("ReplicaSet", "web", "ReplicaSet/web"),
        ("Job", "j", "Job/j"),
    ],
)
def test_the_owner_is_what_people_applied(kind, name, owner):
    manifest = pod(labels={"pod-template-hash": "5d4f"})
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    assert msgspec.convert(manifest, WirePod).to_model().owner == owner


def test_nulls_and_unknown_fields_do_not_trouble_a_node():
    manifest = {
        "metadata": {"name": "n", "labels": None},
        "spec": {"taints": None},
        "status": {
            "images": [{"names": None}],
            "conditions": [{"type": "Ready", "status": "Unknown"}],
        },
    }
    assert msgspec.convert(manifest, WireNode).to_model().unavailable == "not ready"


@pytest.mark.parametrize(
    ("name", "free"),
    [
        (
            "runai-a100-mig-4.yaml",
            {"nvidia.com/mig-1g.5gb": 3, "nvidia.com/mig-2g.10gb": 1, "nvidia.com/mig-3g.20gb": 0},
        ),
        ("runai-t4-fraction.yaml", {GPU: 2}),
    ],
)
def test_real_nodes(name, free):
    node = msgspec.convert(
        yaml.safe_load(real_file(f"nodes/{name}").read_text()), WireNode
    ).to_model()
    world = World()
    world.ledger.directory.put_node(node)
    assert world.free_by_resource(node.name) == free
