"""What the agent publishes of sick, lost and replaced GPUs, through the real nvidia-ml-py."""

import contextlib

import msgspec
import pynvml
import pytest
from msgspec.structs import replace

from gpupin.errors import GpupinError
from gpupin.model.formats import keys
from gpupin.model.formats.inventory import Inventory
from gpupin.model.formats.signals import Signals
from gpupin.settings import LedgerSettings
from node_agent import own_pod
from node_agent.agent import Agent
from node_agent.nvml import readings
from node_agent.own_pod import FAILURES_BEFORE_REPLACING, OwnPod
from node_agent.publish import MAX_REPLACED
from sandbox.hardware import H100, Machine
from sandbox.nvml import Hardware, Library
from tests.builders import gpus
from tests.test_agent import SPLIT, host  # noqa: F401

# ruff: noqa: F811

CARDS, SPARES = gpus("n").gpus, gpus("spare").gpus
FIRST, SECOND, *_ = UUIDS = [gpu.uuid for gpu in CARDS]
WITHOUT_SECOND = [CARDS[0], *CARDS[2:]]
SWAPPED = [CARDS[0], SPARES[1], *CARDS[2:]]


def showing(**signals):
    return [replace(CARDS[0], health=Signals(**signals)), *CARDS[1:]]


def health(host, uuid=FIRST):
    node = host.node.to_model()
    return node.health_of(node.devices[uuid])


def lost(host):
    return [gpu.uuid for gpu in host.node.inventory().gpus if gpu.lost]


def retire(host, uuid):
    marked = (replace(gpu, retired=gpu.uuid == uuid) for gpu in host.node.inventory().gpus)
    text = msgspec.json.encode(Inventory(gpus=tuple(marked))).decode()
    host.metadata["annotations"][keys.INVENTORY] = text


@pytest.mark.parametrize(
    "signals",
    [
        {"uncorrectable_errors": 2},
        {"remapped_rows": 1},
        {"remap_pending": True},
        {"remap_failed": True},
        {"needs_reset": True},
        {"needs_reboot": True},
    ],
    ids=str,
)
def test_each_signal_is_published_once_with_its_date_and_goes_when_it_clears(host, signals):
    host.sync(showing(**signals))
    assert host.node.to_model().signals == {FIRST: Signals(**signals, since=host.now)}
    assert readings()[FIRST].signals == Signals(**signals)
    assert host.sync(showing(**signals)) == {}
    host.sync(CARDS)
    assert host.node.to_model().signals == {}


def test_a_fault_that_comes_again_is_another_occurrence(host):
    occurrences = set()
    for _ in range(2):
        host.sync(showing(uncorrectable_errors=1))
        occurrences.add(health(host).occurrence)
        host.sync(CARDS)
    assert len(occurrences) == 2


def test_an_old_card_and_driver_are_judged_by_what_they_have(host):
    lacking = dict.fromkeys(
        ["DeviceGetRemappedRows", "DeviceGetTotalEccErrors"], pynvml.NVML_ERROR_NOT_SUPPORTED
    )
    host.sync(CARDS, **lacking, DeviceGetFieldValues=pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    assert health(host).status == "healthy"
    host.sync(showing(remap_pending=True), **lacking)
    assert health(host).reason == "remap-pending"


def test_signals_that_cannot_be_read_neither_heal_a_gpu_nor_hide_it(host):
    host.sync(CARDS, DeviceGetTotalEccErrors=pynvml.NVML_ERROR_TIMEOUT)
    assert host.node.labelled_uuids() == UUIDS
    host.sync(showing(uncorrectable_errors=1))
    assert host.sync(CARDS, DeviceGetTotalEccErrors=pynvml.NVML_ERROR_TIMEOUT) == {}


@pytest.mark.parametrize("call", ["DeviceGetUUID", "DeviceGetTotalEccErrors"])
def test_a_gpu_that_answers_only_that_it_needs_a_reset_is_sick(host, call):
    host.sync(CARDS)
    host.sync(CARDS, **{f"{call} {FIRST}": pynvml.NVML_ERROR_RESET_REQUIRED})
    assert (health(host).action, health(host, SECOND).status, lost(host)) == (
        "reset",
        "healthy",
        [],
    )


@pytest.mark.parametrize("left", [WITHOUT_SECOND, CARDS[:3], []], ids=["second", "last", "all"])
def test_a_gpu_that_drops_out_of_the_count_is_lost_and_keeps_its_label(host, left):
    host.sync(CARDS)
    assert "labels" not in host.sync(left)
    assert lost(host) == [gpu.uuid for gpu in CARDS if gpu not in left]
    assert host.sync(left) == {}
    assert "labels" not in host.sync(CARDS)
    assert list(host.node.inventory().gpus) == CARDS


def test_the_slices_of_a_lost_gpu_keep_their_labels_too(host):
    host.sync(SPLIT.gpus)
    assert "labels" not in host.sync([])
    assert all(device.lost for device in host.node.to_model().devices.values())


@pytest.mark.parametrize("seen_lost", [True, False])
def test_a_replaced_gpu_keeps_its_label_until_no_pod_needs_it(host, seen_lost):
    host.needed = {SECOND}
    for cards in (CARDS, WITHOUT_SECOND if seen_lost else CARDS, SWAPPED):
        host.sync(cards)
    assert SECOND in host.node.labelled_uuids()
    assert (health(host, SECOND).reason, host.sync(SWAPPED)) == ("replaced", {})

    host.needed = set()
    assert host.sync(SWAPPED)["labels"] == {keys.UUID_LABEL + SECOND: None}
    assert host.sync(SWAPPED) == {}
    assert host.node.to_model().replaced_by == {SECOND: SPARES[1].uuid}


def test_a_pod_that_needs_a_slice_keeps_the_replaced_gpu(host):
    host.sync(SPLIT.gpus)
    host.needed = {SPLIT.uuids[1]}
    host.sync(SPARES)
    assert set(SPLIT.uuids) < set(host.node.labelled_uuids())
    assert host.node.to_model().replaced_by[SPLIT.uuids[1]] == SPARES[0].uuid


def test_a_new_card_in_another_slot_replaces_none(host):
    host.sync(CARDS[:2])
    host.sync([CARDS[0], SPARES[3]])
    assert (lost(host), host.node.to_model().replaced_by) == ([SECOND], {})


def test_a_slot_remembers_its_latest_cards_but_not_one_that_is_back(host):
    cards = [Machine(f"m{number}").add(H100).gpus[0] for number in range(MAX_REPLACED + 2)]
    for card in (*cards, cards[-2]):
        host.sync([card])
    (gpu,) = host.node.inventory().gpus
    assert gpu.replaces == tuple(card.uuid for card in (cards[-1], *cards[-3:0:-1]))


def test_a_retired_gpu_goes_once_no_pod_needs_it(host):
    host.sync(CARDS)
    host.sync(WITHOUT_SECOND)
    retire(host, SECOND)
    host.needed = {SECOND}
    assert host.sync(WITHOUT_SECOND) == {}
    host.needed = set()
    assert host.sync(WITHOUT_SECOND)["labels"] == {keys.UUID_LABEL + SECOND: None}


def test_a_retired_gpu_that_comes_back_is_retired_no_more(host):
    host.sync(CARDS)
    host.sync(WITHOUT_SECOND)
    retire(host, SECOND)
    host.sync(CARDS)
    host.sync(WITHOUT_SECOND)
    assert lost(host) == [SECOND]


def test_the_relays_question_makes_the_agent_publish_a_change_of_health_at_once(host):
    agent, syncs = Agent(None, "n", None, LedgerSettings()), []
    for cards in (CARDS, CARDS, showing(needs_reset=True), showing(needs_reset=True), CARDS[:3]):
        host.hardware, early = Hardware(cards), []
        agent.sync_early = lambda early=early: early.append(True)
        agent.busy_devices()
        syncs.append(len(early))
    assert syncs == [1, 0, 1, 0, 1]


@pytest.mark.parametrize("needs_reset", [True, False])
def test_a_driver_up_to_r560_asks_for_a_reset_in_another_field(host, needs_reset):
    host.sync(showing(needs_reset=needs_reset), {"driver": 550})
    assert health(host).is_sick is needs_reset


@pytest.mark.parametrize("was_known", [True, False])
def test_a_card_that_nvml_can_name_but_not_read_is_listed_and_sick(host, was_known):
    if was_known:
        host.sync(CARDS)
    errors = {f"DeviceGetMemoryInfo {FIRST}": pynvml.NVML_ERROR_TIMEOUT}
    host.sync(CARDS, **errors)
    assert (health(host).reason, host.node.to_model().unidentified) == ("unreadable", ())
    assert host.sync(CARDS, **errors) == {}
    host.sync(CARDS)
    assert (health(host).is_sick, list(host.node.inventory().gpus)) == (False, CARDS)


def test_a_card_that_never_had_a_name_is_published_by_its_index(host):
    host.sync([CARDS[0], replace(CARDS[1], lost=True), replace(CARDS[2], uuid=CARDS[2].uuid[4:])])
    found = host.node.to_model().unidentified
    assert [(card.index, card.broken) for card in found] == [(1, True), (2, False)]


class Api:
    namespace = "gpupin"

    def __init__(self, node=None):
        self.deleted, self.patches = [], []
        self.delete = self.deleted.append
        self.get = lambda path: node
        self.patch = lambda path, patch: self.patches.append(patch)


@pytest.mark.parametrize("work", ["driver-upgrade", "mig-change"])
def test_the_agent_keeps_nvml_closed_while_the_gpu_operator_works_on_the_gpus(host, work):
    opened, switch = [], "nvidia.com/gpu.deploy.device-plugin"
    pynvml.nvmlLib = Library(lambda: opened.append(True) or Hardware(CARDS))
    api = Api({"metadata": {"name": "n", "labels": (labels := {switch: f"paused-for-{work}"})}})
    agent = Agent(api, "n", None, LedgerSettings())
    agent.sync()
    assert (opened, api.patches) == ([], [])
    labels[switch] = "true"
    agent.sync()
    assert opened
    assert len(api.patches) == 1


@pytest.mark.parametrize(
    ("has_driver", "labels", "is_replaced"),
    [
        (True, {}, True),
        (True, {"nvidia.com/gpu.workload.config": "container"}, True),
        (False, {}, False),
        (False, {"nvidia.com/gpu.workload.config": "vm-passthrough"}, False),
        (True, {"nvidia.com/gpu.workload.config": "vm-vgpu"}, False),
        (True, {"nvidia.com/gpu.deploy.sandbox-device-plugin": "true"}, False),
    ],
)
def test_an_agent_without_nvml_replaces_its_pod_only_where_that_can_help(
    monkeypatch, tmp_path, has_driver, labels, is_replaced
):
    monkeypatch.setattr(own_pod, "DRIVER", tmp_path if has_driver else tmp_path / "absent")
    pod = OwnPod(api := Api(), "agent-1")
    for _ in range(FAILURES_BEFORE_REPLACING):
        assert not api.deleted
        pod.nvml_did_not_start(labels)
    assert api.deleted == ["/api/v1/namespaces/gpupin/pods/agent-1"] * is_replaced


def test_an_agent_whose_nvml_fails_now_and_then_keeps_its_pod(monkeypatch, tmp_path):
    monkeypatch.setattr(own_pod, "DRIVER", tmp_path)
    pod = OwnPod(api := Api(), "agent-1")
    for _ in range(2 * FAILURES_BEFORE_REPLACING):
        pod.nvml_did_not_start({})
        pod.nvml_started()
    assert not api.deleted


@pytest.mark.parametrize(
    ("may_be_dra", "offered", "is_replaced"),
    [(True, "0", False), (True, "4", True), (False, "0", True)],
)
def test_on_a_dra_node_an_agent_without_nvml_is_ready_and_keeps_its_pod(
    host, monkeypatch, tmp_path, may_be_dra, offered, is_replaced
):
    monkeypatch.setattr(own_pod, "DRIVER", tmp_path)
    host.hardware = Hardware([], {"InitWithFlags": pynvml.NVML_ERROR_LIBRARY_NOT_FOUND})
    api = Api({"metadata": {"name": "n"}, "status": {"capacity": {keys.GPU_RESOURCE: offered}}})
    agent = Agent(api, "n", "agent-1", LedgerSettings(), may_be_dra=may_be_dra)
    for _ in range(FAILURES_BEFORE_REPLACING):
        with contextlib.suppress(GpupinError):
            agent.sync()
    assert (bool(api.deleted), bool(agent.problem)) == (is_replaced, is_replaced)
