"""The agent's loop, and its health endpoints."""

import logging

import gevent
import msgspec
from flask import Flask
from prometheus_client import CollectorRegistry, Counter, Gauge

from gpupin.background import repeat
from gpupin.errors import GpupinError
from gpupin.sources.kube import Kube
from gpupin.sources.nodes import NODES, WireNode
from gpupin.web import base_app
from node_agent import nvml
from node_agent.publish import metadata_patch

log = logging.getLogger(__name__)

# A first call to a driver without persistence mode takes seconds for each GPU.
NVML_TIMEOUT_SECONDS = 60


class Agent:
    def __init__(self, kube: Kube, node_name: str) -> None:
        self.problem: str | None = "the GPUs have not been looked at yet"
        self.registry = registry = CollectorRegistry()
        self._kube, self._path = kube, f"{NODES}/{node_name}"
        self._looking: gevent.event.AsyncResult | None = None
        self._faults = Gauge(
            "gpupin_agent_unreadable_gpus", "GPUs that NVML could not read", registry=registry
        )
        self._writes = Counter("gpupin_agent_writes", "Updates of the node", registry=registry)

    def sync(self) -> None:
        try:
            self._publish(self._look())
            self.problem = None
        except GpupinError as error:
            self.problem = str(error)
            raise

    def _look(self) -> nvml.Look:
        """On a real thread, since a sick GPU can hang a call, and health checks must go on."""
        if self._looking is None or self._looking.ready():
            self._looking = gevent.get_hub().threadpool.spawn(_look_or_error)
        outcome: nvml.Look | GpupinError | None = self._looking.wait(NVML_TIMEOUT_SECONDS)
        if isinstance(outcome, nvml.Look):
            return outcome
        raise outcome or GpupinError(f"NVML gave no answer in {NVML_TIMEOUT_SECONDS} s")

    def _publish(self, look: nvml.Look) -> None:
        self._faults.set(len(look.faults))
        node = msgspec.convert(self._kube.get(self._path), WireNode)
        if patch := metadata_patch(look, node):
            self._kube.patch(self._path, {"metadata": patch})
            self._writes.inc()
            log.info("published %d GPUs. %s", len(look.gpus), " ".join(look.faults))


def _look_or_error() -> nvml.Look | GpupinError:
    try:
        return nvml.look()
    except GpupinError as error:  # gevent prints a traceback for whatever a thread raises
        return error


def start(kube: Kube, node_name: str, interval_seconds: float) -> Flask:
    agent = Agent(kube, node_name)
    repeat(agent.sync, interval_seconds)
    return base_app(__name__, agent.registry, lambda: agent.problem)
