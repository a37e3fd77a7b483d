"""The agent: publishes the node's inventory, and tells its relay which devices are busy."""

import logging
from collections.abc import Callable, Collection
from typing import TypeVar

import gevent
import msgspec
from flask import Flask, Response
from gevent.threadpool import ThreadPool
from prometheus_client import CollectorRegistry, Counter, Gauge

from gpupin.background import repeat
from gpupin.errors import ApiError, GpupinError
from gpupin.model.cluster.resource_names import is_default_gpu_name
from gpupin.model.formats import keys
from gpupin.model.formats.processes import Processes
from gpupin.model.formats.signals import Signals
from gpupin.settings import LedgerSettings
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.nodes import NODES, WireNode
from gpupin.sources.objects.pods import PODS, UNFINISHED
from gpupin.web import base_app, json_response
from node_agent import nvml
from node_agent.own_pod import OwnPod
from node_agent.processes import ProcessReporter, read_processes
from node_agent.publish import metadata_patch

log = logging.getLogger(__name__)
T = TypeVar("T")

# A first call to a driver without persistence mode takes seconds for each GPU.
NVML_TIMEOUT_SECONDS = 60


class Agent:
    def __init__(
        self,
        kube: Kube,
        node_name: str,
        pod_name: str | None,
        thresholds: LedgerSettings,
        *,
        may_be_dra: bool = False,
    ) -> None:
        """`may_be_dra` says that NVIDIA's DRA driver may serve this node, and no device plugin."""
        self._may_be_dra = may_be_dra
        self.problem: str | None = "the GPUs have not been read yet"
        self.registry = registry = CollectorRegistry()
        self.sync_early: Callable[[], None] = lambda: None
        self._kube, self._node_name, self._thresholds = kube, node_name, thresholds
        self._path = f"{NODES}/{node_name}"
        self._own_pod = OwnPod(kube, pod_name)
        self._process_reporter = (
            ProcessReporter(kube, pod_name, self.processes) if pod_name else None
        )
        self._signals: dict[str, Signals | None] = {}
        self._nvml_thread = ThreadPool(1)
        self._calls: dict[object, gevent.Greenlet] = {}
        self._faults = Gauge(
            "gpupin_agent_unreadable_gpus", "GPUs that NVML could not read", registry=registry
        )
        self._writes = Counter("gpupin_agent_writes", "Updates of the node", registry=registry)

    def sync(self) -> None:
        try:
            node = msgspec.convert(self._kube.get(self._path), WireNode)
            if keys.gpus_must_be_left_alone(node.labels):
                log.info("the GPUs are not read during the GPU Operator's work on them")
                return
            has_nvml = self._scan_and_publish(node)
            self.problem = None
        except GpupinError as error:
            self.problem = str(error)
            raise
        if has_nvml and self._process_reporter:
            self._process_reporter.sync()

    def busy_devices(self) -> list[str]:
        readings = self._ask_nvml(nvml.readings)
        # The relay asks each second. So it hears of a sick or lost GPU that soon, through the Node.
        signals = {uuid: reading.signals for uuid, reading in readings.items()}
        if signals != self._signals:
            self._signals = signals
            self.sync_early()
        return [uuid for uuid, reading in readings.items() if reading.is_busy(self._thresholds)]

    def processes(self) -> Processes:
        return self._ask_nvml(read_processes)

    def _ask_nvml(self, read: Callable[[], T]) -> T:
        """On a real thread, since a sick GPU can hang a call, and health checks must go on."""
        if read not in self._calls or self._calls[read].ready():
            self._calls[read] = gevent.spawn(self._nvml_thread.apply, _result_or_error, [read])
        call = self._calls[read]  # callers share one that is under way
        call.join(NVML_TIMEOUT_SECONDS)
        outcome: T | GpupinError | None = call.value
        if outcome is None or isinstance(outcome, GpupinError):
            raise outcome or GpupinError(f"NVML gave no answer in {NVML_TIMEOUT_SECONDS} s")
        return outcome

    def _scan_and_publish(self, node: WireNode) -> bool:
        """False on a DRA node without NVML, where there is nothing to do."""
        try:
            scan = self._ask_nvml(nvml.scan)
        except nvml.NotStartedError:
            # That driver needs no container toolkit, so no new pod would get NVML either. Its
            # ResourceSlices name the node's devices.
            offered = (name for name, offer in node.to_model().offers.items() if offer.capacity)
            if self._may_be_dra and not any(map(is_default_gpu_name, offered)):
                return False
            self._own_pod.nvml_did_not_start(node.labels)
            raise
        self._own_pod.nvml_started()
        self._faults.set(len(scan.faults))
        if patch := metadata_patch(scan, node, self._is_needed):
            self._kube.patch(self._path, {"metadata": patch})
            self._writes.inc()
            log.info("published %d GPUs. %s", len(scan.gpus), " ".join(scan.faults))
        return True

    def _is_needed(self, uuids: Collection[str]) -> bool:
        """The kubelet checks a pod's node selector and node affinity again when it restarts."""
        its_pods = {"fieldSelector": f"spec.nodeName={self._node_name},{UNFINISHED}"}
        try:
            specs = [pod["spec"] for pod in self._kube.items(PODS, its_pods)]
        except ApiError as error:
            log.warning("the label of a GPU that is gone stays for now: %s", error)
            return True
        required = str([(spec.get("nodeSelector"), spec.get("affinity")) for spec in specs])
        return any(keys.UUID_LABEL + uuid in required for uuid in uuids)


def _result_or_error(read: Callable[[], T]) -> T | GpupinError:
    try:
        return read()
    except GpupinError as error:  # gevent prints a traceback for whatever a thread raises
        return error


def start(
    kube: Kube,
    node_name: str,
    interval_seconds: float,
    thresholds: LedgerSettings,
    pod_name: str | None = None,
    *,
    may_be_dra: bool = False,
) -> Flask:
    agent = Agent(kube, node_name, pod_name, thresholds, may_be_dra=may_be_dra)
    agent.sync_early = repeat(agent.sync, interval_seconds).set
    app = base_app(__name__, agent.registry, lambda: agent.problem)

    @app.get("/busy")
    def busy() -> Response:
        """Load is read only on request, so nodes without a relay pay nothing for it."""
        return json_response(agent.busy_devices())

    return app
