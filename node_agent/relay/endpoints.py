"""The device plugins that the kubelet sees: one for each resource, and `gpupin.io/relay`."""

import contextlib
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import grpc
from prometheus_client import Counter

from gpupin.errors import GpupinError
from gpupin.logs import about
from gpupin.model.formats import keys
from node_agent.relay import admission, api
from node_agent.relay.fence import Fence
from node_agent.relay.holders import BoundPod, Replica
from node_agent.relay.kubelet import Kubelet
from node_agent.relay.outside_use import WIND_DOWN_SECONDS
from node_agent.relay.plugin import RESTART_SECONDS, Plugin
from node_agent.relay.shared import SharedFence

log = logging.getLogger(__name__)

# How long to wait until it is clear which pod is being admitted. The kubelet can hear of a pod
# before the relay does, and it still lists a pod that it has just rejected.
IDENTIFY_SECONDS = 0.5
# Longer for a pod that may have an assignment, since that one is refused if it stays unknown.
IDENTIFY_ASSIGNED_SECONDS = 5
# The units of `gpupin.io/relay` on a node. Each pin that the plugin delivers takes one, and a node
# has at most 16 GPUs of 7 slices.
MARKER_UNITS = 256
STREAM_CHECK_SECONDS = 1
# After this long, a report that the kubelet has not acted on counts as ignored. It takes 0.2 s.
IGNORED_SECONDS = 10


class Endpoint(ABC):
    def __init__(self, resource: str, shared: SharedFence, kubelet: Kubelet) -> None:
        self.resource = resource
        self.watched = False  # the kubelet has a ListAndWatch stream open
        self._shared, self._kubelet = shared, kubelet
        self._socket = kubelet.plugins / f"gpupin-{resource.replace('/', '-')}.sock"
        self._server: grpc.Server | None = None

    def open(self) -> None:
        self.close()
        methods = {
            "GetDevicePluginOptions": lambda request, context: self._options().SerializeToString(),
            "ListAndWatch": self._list_and_watch,
            **self._methods(),
        }
        self._server = api.serve(self._socket, api.DEVICE_PLUGIN, methods)
        self._kubelet.register(self.resource, self._socket, self._options())
        if not self._shared.wait_for(lambda fence: self.watched, seconds=5):
            raise GpupinError(f"the kubelet took {self.resource}, but did not ask for its devices")
        log.info("offering %s to the kubelet", self.resource)

    def close(self) -> None:
        """The kubelet then takes the resource for Unhealthy, whoever registered it last."""
        if self._server:
            self._server.stop(grace=None).wait()
            self._server = None
            self._shared.wait_for(lambda fence: not self.watched, seconds=5)

    @abstractmethod
    def _options(self) -> api.Message: ...

    @abstractmethod
    def _methods(self) -> dict[str, Callable[..., Any]]: ...

    @abstractmethod
    def _devices(self, fence: Fence) -> list[api.Message] | None:
        """What to tell the kubelet, or None to leave it with what it has."""

    def _list_and_watch(self, request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        sent = None

        def news(fence: Fence) -> bool:
            return not context.is_active() or self._devices(fence) not in (None, sent)

        context.add_callback(lambda: self._set_watched(False))
        self._set_watched(True)
        while context.is_active():
            self._shared.wait_for(news, STREAM_CHECK_SECONDS)
            if (devices := self._shared.read(self._devices)) not in (None, sent):
                sent = devices
                yield api.DeviceList(devices=devices).SerializeToString()
                self._note_numa_hints(devices or [])

    def _note_numa_hints(self, sent: list[api.Message]) -> None:
        with self._shared.edit() as fence:
            fence.kubelet_has_numa.discard(self.resource)
            if any(device.HasField("topology") for device in sent):
                fence.kubelet_has_numa.add(self.resource)

    def _set_watched(self, watched: bool) -> None:
        with self._shared.edit():
            self.watched = watched


class Marker(Endpoint):
    """The resource `gpupin.io/relay`, which shows that the relay is alive. A dead relay cannot take
    back its annotation, but the kubelet takes this resource off the Node.

    A pin that the plugin delivers has a limit on it, and so is admitted only through the relay.
    """

    def __init__(self, shared: SharedFence, kubelet: Kubelet, is_ready: Callable[[], bool]) -> None:
        super().__init__(keys.RELAY_RESOURCE, shared, kubelet)
        self.healthy = False
        self._is_ready = is_ready

    def _options(self) -> api.Message:
        return api.Options()

    def _methods(self) -> dict[str, Callable[..., Any]]:
        return {"Allocate": self._allocate}

    def _devices(self, fence: Fence) -> list[api.Message]:
        """Held units turn Unhealthy with the rest, or the resource would stay allocatable."""
        health = api.HEALTHY if self.healthy else api.UNHEALTHY
        return [api.Device(id=f"relay-{unit}", health=health) for unit in range(MARKER_UNITS)]

    def _allocate(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        """Gives each container nothing, or fails the pod if the plugin bypasses the relay."""
        # For some seconds, a plugin that bypasses the relay looks like one that restarts.
        self._shared.wait_for(lambda fence: self._is_ready() or not self.healthy, RESTART_SECONDS)
        if not self._is_ready():
            message = "gpupin: the device plugin is not behind the relay. See: gpupin relay status"
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, message)
        containers = [api.DeviceIds() for _ in api.Allocation.FromString(request).containers]
        return bytes(api.Allocation(containers=containers).SerializeToString())


class Relayed(Endpoint):
    def __init__(
        self, plugin: Plugin, shared: SharedFence, kubelet: Kubelet, refusals: Counter
    ) -> None:
        super().__init__(plugin.resource, shared, kubelet)
        self.plugin = plugin
        self.bypassed = False  # the plugin has registered straight with the kubelet since
        self._refusals = refusals
        self._disagreement: tuple[set[Replica], float] = (set(), 0)

    def is_ignored(self, now: float) -> bool:
        """Whether the kubelet has stopped heeding our stream, as when another one replaces it."""
        differing = self._shared.read(lambda fence: fence.healthy ^ set(fence.kubelet_healthy))
        differing = {replica for replica in differing if replica.resource == self.resource}
        before, since = self._disagreement
        ignored = bool(differing) and differing == before and now - since > IGNORED_SECONDS
        if ignored or differing != before:
            self._disagreement = differing, now
        return ignored

    def _options(self) -> api.Message:
        return api.Options(
            pre_start_required=self.plugin.options.pre_start_required,
            get_preferred_allocation_available=True,
        )

    def _methods(self) -> dict[str, Callable[..., Any]]:
        return {
            "GetPreferredAllocation": self._prefer,
            "Allocate": self._allocate,
            "PreStartContainer": lambda *call: self._forward("PreStartContainer", *call),
        }

    def _devices(self, fence: Fence) -> list[api.Message] | None:
        if not self.plugin.connected:  # if it went to the kubelet, a report would replace its own
            return None
        devices = api.DeviceList(devices=self.plugin.devices).devices  # a copy
        for device in devices:
            shown = Replica(self.resource, device.id) in fence.healthy
            device.health = api.HEALTHY if shown else api.UNHEALTHY
            if fence.expects_assignments:  # the Topology Manager would overrule them
                device.ClearField("topology")
        return list(devices)

    def _prefer(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        pod = self._pod_being_admitted()
        choices = api.PreferenceRequest.FromString(request).containers
        containers = [api.DeviceIds(ids=self._choose(choice, pod)) for choice in choices]
        return bytes(api.Allocation(containers=containers).SerializeToString())

    def _choose(self, choice: api.Message, pod: BoundPod | None) -> list[str]:
        """Narrow the choice, and let the plugin make it: it knows the NVLinks."""
        given = list(choice.must_include)
        available = [Replica(self.resource, id) for id in choice.available if id not in given]
        amount = choice.size - len(given)
        certain, possible = self._shared.read(
            lambda fence: admission.shortlist(fence, available, amount, pod, time.monotonic())
        )
        required = given + [replica.id for replica in certain]
        allowed = required + [replica.id for replica in possible]
        if len(allowed) > choice.size and self.plugin.options.get_preferred_allocation_available:
            narrowed = api.Choice(available=allowed, must_include=required, size=choice.size)
            request = api.PreferenceRequest(containers=[narrowed]).SerializeToString()
            try:
                answer = self.plugin.call("GetPreferredAllocation", request)
                preferred = api.Allocation.FromString(answer).containers[0].ids
                allowed = list(dict.fromkeys([*required, *preferred, *allowed]))
            except grpc.RpcError as error:  # an error from here would fail the pod
                log.warning("the device plugin named no preferred devices: %s", error.details())
        return allowed[: choice.size]

    def _allocate(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        containers = api.Allocation.FromString(request).containers
        replicas = [Replica(self.resource, id) for container in containers for id in container.ids]
        pod = self._pod_being_admitted(reused=replicas)
        # Only a pod that has not come through the extender can be here before the device is free.
        self._shared.wait_for(
            lambda fence: not any(map(fence.is_winding_down, replicas)), WIND_DOWN_SECONDS + 1
        )
        with self._shared.edit() as fence:
            denial = admission.allocate(fence, replicas, pod, time.monotonic())
        name, ids = pod.ref if pod else "a pod", [replica.id for replica in replicas]
        fields = about(pod.ref if pod else None, None, (replica.uuid for replica in replicas))
        if denial:
            self._refusals.labels(denial.reason).inc()
            log.warning("refused %s: %s", name, denial.message, extra=fields)
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"gpupin: {denial.message}")
        log.info("%s gets %s", name, ", ".join(ids), extra=fields)
        return self._forward("Allocate", request, context)

    def _pod_being_admitted(self, reused: list[Replica] | None = None) -> BoundPod | None:
        """Wait for the watch to show the pod. By then it has also shown every earlier pin."""
        with self._shared.edit() as fence, contextlib.suppress(GpupinError):
            self._kubelet.update_holders(fence)
        is_patient = self._shared.read(lambda fence: fence.expects_assignments)
        return self._shared.wait_for(
            lambda fence: fence.holders.being_admitted(self.resource, reused or ()),
            IDENTIFY_ASSIGNED_SECONDS if is_patient else IDENTIFY_SECONDS,
        )

    def _forward(self, method: str, request: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            return self.plugin.call(method, request)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details() or "")
