"""What passes through the relay's gRPC sockets. tests/kubelet puts a real kubelet on them."""

import queue
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest
from prometheus_client import Counter

from gpupin.model.formats import keys
from node_agent.relay import api
from node_agent.relay.holders import BoundPod
from node_agent.relay.kubelet import Kubelet
from node_agent.relay.shared import SharedFence
from node_agent.relay.sockets import Sockets
from sandbox.processes import wait_for
from tests.relay.node import GPU, GPUS, A, B, C, D

NUMA_HINT = b"\x1a\x04\x0a\x02\x08\x01"  # topology {nodes {ID: 1}}
REPLY = b"\x0a\x05\x2a\x03cdi"


class Host:
    """The relay's sockets, between as little of a kubelet and of a plugin as they need."""

    def __init__(self, directory, cleanup):
        self.folder, self._cleanup = directory / "device-plugins", cleanup
        self.folder.mkdir()
        self.reports, self.offered_to_plugin = queue.SimpleQueue(), []
        self.marker_reports, self._endpoints = queue.SimpleQueue(), {}
        self.shared = SharedFence()
        refusals = Counter("refusals", "", ["reason"], registry=None)
        self.sockets = Sockets(self.shared, Kubelet(directory), refusals)
        self._threads = ThreadPoolExecutor()
        cleanup.callback(self._threads.shutdown)
        cleanup.callback(self.sockets.close)
        self._serve("kubelet.sock", api.REGISTRATION, {"Register": self._register})
        self.sockets.maintain(status_is_published=False)

    def start_plugin(self, registers=True):
        methods = {
            "GetDevicePluginOptions": lambda *call: b"\x10\x01",
            "ListAndWatch": self._list_devices,
            "GetPreferredAllocation": self._prefer_the_last,
            "Allocate": lambda *call: REPLY,
        }
        self.plugin = self._serve("nvidia-gpu.sock", api.DEVICE_PLUGIN, methods)
        if registers:
            self.register_plugin()

    def register_plugin(self, **fields):
        usual = {"version": api.VERSION, "endpoint": "nvidia-gpu.sock", "resource_name": GPU}
        request = api.RegisterRequest(**usual | fields).SerializeToString()
        api.call(self.folder / "gpupin.sock", api.REGISTRATION, "Register", request, timeout=30)

    def wait_until_relayed(self):
        wait_for("the relay", lambda: self.sockets.maintain(False) or self.sockets.ready_for_pods)

    def pin(self, uuid):
        with self.shared.edit() as fence:
            fence.holders.pods["pin"] = BoundPod("pin", "team/pin", (uuid,))

    def call(self, method, request, resource=GPU):
        body = request.SerializeToString()
        return api.call(self._endpoints[resource], api.DEVICE_PLUGIN, method, body, timeout=30)

    def allocate(self, *ids, resource=GPU):
        return self.call("Allocate", api.Allocation(containers=[api.DeviceIds(ids=ids)]), resource)

    def _serve(self, name, service, methods):
        server = api.serve(self.folder / name, service, methods)
        self._cleanup.callback(lambda: server.stop(None).wait())
        return server

    def _register(self, request, context):
        asked = api.RegisterRequest.FromString(request)
        self._endpoints[asked.resource_name] = self.folder / asked.endpoint
        self._threads.submit(self._watch, asked.resource_name)
        return b""

    def _watch(self, resource):
        reports = self.reports if resource == GPU else self.marker_reports
        with api.connect(self._endpoints[resource]) as channel:
            for devices in api.watch_devices(channel):
                reports.put(devices)

    def _list_devices(self, request, context):
        plain = (api.Device(id=id, health=api.HEALTHY).SerializeToString() for id in GPUS)
        devices = [api.Device.FromString(device + NUMA_HINT) for device in plain]
        yield api.DeviceList(devices=devices).SerializeToString()
        while context.is_active():
            time.sleep(0.02)

    def _prefer_the_last(self, request, context):
        (choice,) = api.PreferenceRequest.FromString(request).containers
        self.offered_to_plugin += choice.available
        ids = api.DeviceIds(ids=choice.available[-choice.size :])
        return api.Allocation(containers=[ids]).SerializeToString()


@pytest.fixture
def host():
    # tmp_path is too long for a socket's address.
    with tempfile.TemporaryDirectory() as directory, ExitStack() as cleanup:
        host = Host(Path(directory), cleanup)
        host.pin(D)
        host.start_plugin()
        host.wait_until_relayed()
        yield host


def test_the_first_report_hides_the_pin_and_keeps_the_numa_hints(host):
    devices = host.reports.get(timeout=30)
    assert [device.health for device in devices] == [*[api.HEALTHY] * 3, api.UNHEALTHY]
    assert all(device.SerializeToString().endswith(NUMA_HINT) for device in devices)


def test_mode_exact_is_in_force_once_the_numa_hints_are_gone(host):
    host.reports.get(timeout=30)
    wait_for("the hints", lambda: host.shared.read(lambda fence: fence.kubelet_has_numa))
    with host.shared.edit() as fence:
        fence.wanted_mode = keys.EXACT_MODE
        assert fence.mode == keys.FENCE_MODE
    assert not any(NUMA_HINT in each.SerializeToString() for each in host.reports.get(timeout=30))
    assert host.shared.wait_for(lambda fence: fence.mode == keys.EXACT_MODE, seconds=30)


def test_a_bypass_refuses_the_marker_and_takes_all_its_units_away(host):
    host.sockets.maintain(status_is_published=True)
    units = [unit.id for unit in host.marker_reports.get(timeout=30)]
    assert host.allocate(units[0], resource=keys.RELAY_RESOURCE) == b"\x0a\x00"  # one empty item

    host.plugin.stop(None).wait()
    wait_for("the relay to notice", lambda: not host.sockets.ready_for_pods)
    host.start_plugin(registers=False)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(host.allocate, units[1], resource=keys.RELAY_RESOURCE)
        wait_for("the answer", lambda: host.sockets.maintain(True) or reply.done())
    with pytest.raises(grpc.RpcError, match="not behind the relay"):
        reply.result()
    assert {unit.health for unit in host.marker_reports.get(timeout=30)} == {api.UNHEALTHY}


def test_the_plugin_chooses_among_the_devices_that_are_left(host):
    request = api.PreferenceRequest(containers=[api.Choice(available=GPUS, size=2)])
    (chosen,) = api.Allocation.FromString(host.call("GetPreferredAllocation", request)).containers
    assert (host.offered_to_plugin, list(chosen.ids)) == ([A, B, C], [B, C])


def test_allocate_passes_the_plugins_bytes_on_or_names_why_not(host):
    assert host.allocate(A) == REPLY
    with pytest.raises(grpc.RpcError, match=rf"{D} is not available \(pinned\)"):
        host.allocate(D)


def test_a_call_waits_for_a_plugin_that_restarts(host):
    host.plugin.stop(None).wait()
    wait_for("the relay to notice", lambda: not host.sockets.ready_for_pods)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(host.allocate, A)
        wait_for("the call", lambda: host.shared.read(lambda fence: fence.holders.held()))
        host.start_plugin()
        assert reply.result() == REPLY
    assert host.sockets.in_path


@pytest.mark.parametrize(
    "mistake", [{"version": "v2"}, {"endpoint": "folder/plugin.sock"}, {"resource_name": "gpu"}]
)
def test_a_malformed_registration_is_refused_and_disturbs_nothing(host, mistake):
    with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
        host.register_plugin(**mistake)
    assert host.allocate(A) == REPLY


def test_the_health_check_fails_while_the_kubelets_calls_would_hang(host, monkeypatch):
    assert host.sockets.ping() is None
    monkeypatch.setattr("node_agent.relay.sockets.PING_SECONDS", 0.2)
    with host.shared.edit():
        assert "does not answer" in host.sockets.ping()
