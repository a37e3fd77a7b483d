"""What the page offers starts: its own YAML, with kubectl, on a sandbox with every kind of node."""

import pytest
import yaml

from gpupin.model.formats import keys
from gpupin.sources.objects.nodes import NODES
from sandbox.cluster import Sandbox
from sandbox.control_plane import HAS_DRA
from sandbox.hardware import A100, H100, L4, Card, Machine
from sandbox.processes import wait_for
from tests.browser import chromium
from tests.e2e.cluster import Cluster, http

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not HAS_DRA, reason="resource.k8s.io/v1 came with Kubernetes 1.34"),
]

SIMILAR = Machine("similar", relay="exact").add(Card("NVIDIA H100", 81559)).add(H100, 2)
PLAIN = Machine("plain").add(L4, 3)
MIXED = Machine("mig-mixed").add(A100, slices=["3g.20gb", "1g.5gb", "1g.5gb"])
SINGLE = Machine("mig-single", mig_strategy="single").add(H100, slices=["2g.20gb"] * 3)
SLICED = Machine("sliced", replicas=2).add(A100)
DRA = Machine("dra", uses_dra=True).add(L4, 2).add(H100, slices=["3g.40gb"])
TAINTED = Machine("tainted").add(Card("Tesla T4", 15360))
MACHINES = {each.name: each for each in (SIMILAR, PLAIN, MIXED, SINGLE, SLICED, DRA, TAINTED)}
CARDS = """return [...document.querySelectorAll('.card')].map((card) => ({
    key: card.dataset.key, group: card.closest('section').dataset.key,
    largest: Number(card.querySelector('strong').innerText),
    text: card.querySelector('.copy').dataset.text}))"""
TILES = """return Object.fromEntries([...document.querySelectorAll('tr:has(.uuid)')].map((row) =>
    [row.dataset.key, row.querySelector('.copy + .copy')?.dataset.text ?? null]))"""


@pytest.fixture(scope="module")
def cluster():
    with Sandbox(MACHINES.values()) as sandbox:
        theirs = [{"key": "team", "value": "robots", "effect": "NoSchedule"}]
        sandbox.kube.patch(f"{NODES}/{TAINTED.name}", {"spec": {"taints": theirs}})
        cluster = Cluster(sandbox)
        cluster.configure({"injection": "dra", "agent": {"intervalSeconds": 30}})
        yield cluster
        assert sandbox.kubelets.double_booked == []


@pytest.fixture(scope="module")
def page(cluster, tmp_path_factory):
    url = f"http://{cluster.release.service('dashboard')}"
    with chromium(tmp_path_factory.mktemp("chromium")) as browser:

        def read(view, script):
            def is_idle():
                rows = http("GET", f"{url}/api/v1/gpus").json()["gpus"]
                known = {row["status"] for row in rows if row["index"] is not None}
                total = sum(len(each.uuids) for each in MACHINES.values())
                usable = [row for row in rows if row["status"] in ("free", "shared", "tainted")]
                return len(usable) == total and "free" in known

            wait_for("every device to be idle", is_idle)
            browser.open(f"{url}/?view={view}")
            return browser.run(script)

        yield read


def apply(cluster, team, text):
    result = cluster.kubectl("-n", team.name, "apply", "-f-", stdin=text)
    assert result.returncode == 0, result.stderr
    return yaml.safe_load(text)["metadata"]["name"]


def devices_of(cluster, team, name):
    machine = MACHINES[team.wait_until_running(name)]
    workloads = list(cluster.sandbox.kubelets.workloads.values())
    (found,) = (each for each in workloads if each.ref == f"{team.name}/{name}")
    by_uuid = dict(zip(machine.uuids, machine.devices, strict=True))
    return machine, [by_uuid[uuid] for uuid in (*found.pinned, *found.picked)]


def test_each_card_gives_its_largest_request_on_that_kind_of_device_and_no_more(cluster, page):
    team = cluster.sandbox.namespace("cards")
    cards = [card for card in page("start", CARDS) if card["largest"]]
    assert len(cards) == 10
    for card in cards:
        resource, _, model = card["key"].partition(" ")
        is_shared = card["group"] == "Shared GPUs"  # its figure is all replicas, for one pod each

        def asking_for(amount, text=card["text"]):
            return apply(cluster, team, text.replace('": 1\n', f'": {amount}\n'))

        amount = 1 if is_shared else card["largest"]
        machine, devices = devices_of(cluster, team, asking_for(amount))
        assert len(devices) == amount, card
        assert machine.uses_dra == (not resource.startswith(keys.NVIDIA_RESOURCES)), card
        assert (machine.replicas > 1) == is_shared, card
        for gpu, part in devices:
            assert model in (gpu.model, "Any model"), card
            assert bool(part) == (card["group"] == "MIG slices"), card
        team.clear()
        if not is_shared:
            team.wait_until_waiting(name := asking_for(amount + 1), "nodes are available")
            (explained,) = cluster.report("explain", "-n", team.name, name)["pods"]
            assert not explained["canStart"], explained["summary"]
            team.clear()


def test_each_tile_offers_a_pin_that_starts_and_none_where_it_would_not(cluster, page):
    team = cluster.sandbox.namespace("tiles")
    every_row = "nodes" + "".join(f"&open={name}" for name in MACHINES)
    offers = {uuid: text for uuid, text in page(every_row, TILES).items() if text}
    assert sorted(offers) == sorted(uuid for each in MACHINES.values() for uuid in each.uuids)
    names = {uuid: apply(cluster, team, text) for uuid, text in offers.items()}
    for uuid, name in names.items():
        ((gpu, part),) = devices_of(cluster, team, name)[1]
        assert (part or gpu).uuid == uuid
    wait_for("no offer", lambda: not any(row["pinnable"] for row in cluster.report("gpus")["gpus"]))
