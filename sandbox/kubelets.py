"""Simulated kubelets. They know which pod really has which device, and record every collision."""

import queue
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass

from gpupin.errors import ApiError
from gpupin.model.formats import keys
from gpupin.model.formats.period import timestamp
from gpupin.sources import dra
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.kube.watch import Table, Watch
from gpupin.sources.objects.plugin_pods import registers_with_relay
from gpupin.sources.objects.pods import PODS, WirePod, pods_in
from sandbox.control_plane import ControlPlane
from sandbox.hardware import Machine
from sandbox.relay import RelayPath, SimulatedRelay
from sandbox.runtime import LocalPod, remove, running_status, set_status
from sandbox.telemetry import Activity

# How hard a simulated pod works its GPUs, in percent.
USE_ANNOTATION = "sandbox.gpupin.io/use"
DEFAULT_USE = 90
# With this, it works on after its deletion, as in a grace period, until it is finished.
LINGER_ANNOTATION = "sandbox.gpupin.io/linger"
POD_ADDRESSES = range(130, 255)


@dataclass
class Workload:
    ref: str
    pinned: tuple[str, ...]
    picked: list[str]  # by the kubelet or by a claim
    shared: bool
    percent: float


class Kubelets:
    def __init__(self, plane: ControlPlane, kube: Kube) -> None:
        self.machines: dict[str, Machine] = {}
        self.workloads: dict[str, Workload] = {}
        self.local: dict[str, LocalPod] = {}
        self.relay_paths: dict[str, RelayPath] = {}  # by node, once it has a relay or plugin pod
        self.outside_use: dict[str, float] = {}  # outside use in percent, by UUID
        self.pod_labels = True  # whether dcgm-exporter names the pod that has a device
        self.double_booked: list[str] = []
        self.overfilled: list[str] = []  # pods for which their node had too few idle GPUs
        self._plane, self._kube = plane, kube
        self._seen: set[str] = set()
        self._started = 0
        self._stopping = threading.Event()
        self._events: queue.SimpleQueue[WirePod | str | None] = queue.SimpleQueue()
        table = Table(PODS, WirePod, self._events.put, self._events.put, self._seen.copy)
        self._watch = Watch(kube, table).start()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._watch.stop()
        self._stopping.set()
        self._events.put(None)
        self._thread.join()
        for path in self.relay_paths.values():
            path.stop()
        for pod in self.local.values():
            pod.killed.set()
        for pod in self.local.values():
            pod.thread.join()

    def activity(self) -> dict[str, Activity]:
        activity = {uuid: Activity(percent) for uuid, percent in self.outside_use.copy().items()}
        for workload in list(self.workloads.values()):
            for uuid in (*workload.pinned, *workload.picked):
                before = activity.get(uuid, Activity())
                named = workload.ref if uuid in workload.picked and self.pod_labels else before.pod
                activity[uuid] = Activity(max(before.percent, workload.percent), named)
        return activity

    def idle(self, machine: Machine) -> set[str]:
        """The devices that no pod has, and that are not in outside use."""
        return set(machine.uuids).difference(self.activity())

    def _work(self) -> None:
        while (event := self._events.get()) is not None:
            if isinstance(event, str):
                self._forget(event)
            else:
                self._sync_despite_outages(event)

    def _sync_despite_outages(self, pod: WirePod) -> None:
        while not self._stopping.is_set():
            try:
                return self._sync(pod)
            except ApiError as error:
                if not error.outcome_unknown:  # the pod is gone already
                    break
                self._stopping.wait(0.2)
        return None

    def _forget(self, uid: str) -> None:
        self._seen.discard(uid)
        self._end(uid)
        if pod := self.local.get(uid):
            pod.killed.set()
            pod.thread.join()
            del self.local[uid]

    def _sync(self, pod: WirePod) -> None:
        metadata, machine = pod.metadata, self.machines.get(pod.spec.node_name or "")
        if machine is None:
            return
        self._seen.add(pod.key)
        subject = {
            "metadata": {"namespace": metadata.namespace, "name": metadata.name, "uid": pod.key}
        }
        stops = metadata.deletion_timestamp and LINGER_ANNOTATION not in pod.annotations
        if pod.key in self.local:
            if stops:
                self.local[pod.key].deleted.set()
        elif stops or pod.finished:
            self._end(pod.key)
            # A Job's finalizer keeps its pod until the kubelet has reported the end.
            if not pod.finished and any(o.kind == "Job" for o in metadata.owner_references or ()):
                set_status(self._kube, subject, {"phase": "Failed"})
            if metadata.deletion_timestamp:
                remove(self._kube, metadata.namespace, metadata.name, pod.key)
        elif _runs_as_processes(pod):
            self._run_locally(pod, machine)
        elif pod.status and pod.status.phase == "Pending":
            started = pod.key in self.workloads or self._admit(pod, machine)
            running = running_status(True) | {
                "startTime": metadata.creation_timestamp,
                "containerStatuses": [
                    _just_started(each.name) for each in pod.spec.containers or ()
                ],
            }
            rejected = {"phase": "Failed", "reason": "UnexpectedAdmissionError"}
            set_status(self._kube, subject, running if started else rejected)

    def _end(self, uid: str) -> None:
        workload = self.workloads.pop(uid, None)
        for path in self.relay_paths.values():
            if workload and path.relay:
                path.relay.release(workload.ref)
            path.pod_ended(uid)

    def _manifest(self, pod: WirePod) -> Json:
        return self._kube.get(f"{pods_in(pod.metadata.namespace)}/{pod.metadata.name}")

    def _relay_path(self, machine: Machine) -> RelayPath:
        def new_relay() -> SimulatedRelay:
            relay = SimulatedRelay(self._kube, machine, self.activity)
            relay.start((workload.ref, workload.picked) for workload in self.workloads.values())
            return relay

        path = self.relay_paths.get(machine.name)
        if path is None or path.machine is not machine:
            path = self.relay_paths[machine.name] = RelayPath(self._kube, machine, new_relay)
        return path

    def _run_locally(self, pod: WirePod, machine: Machine) -> None:
        manifest = self._manifest(pod)
        self._started += 1
        ip = f"{self._plane.network}.{POD_ADDRESSES[self._started % len(POD_ADDRESSES)]}"
        hardware = self._plane.directory / f"{machine.name}.gpus.json"
        self.local[pod.key] = LocalPod(self._plane, self._kube, manifest, ip, hardware)

    def _admit(self, pod: WirePod, machine: Machine) -> bool:
        if _is_relay(pod):
            self._relay_path(machine).relay_started(pod.key)
            return True
        if any(container.name in keys.PLUGIN_CONTAINERS for container in pod.spec.containers or ()):
            behind_relay = registers_with_relay(self._manifest(pod))
            self._relay_path(machine).plugin_started(pod.key, behind_relay)
        demand, path = pod.demand(), self.relay_paths.get(machine.name)
        relay = path.relay if path else None
        picked = relay.admit(pod) if relay else self._pick(pod, machine)
        if picked is None:
            return False
        if relay:  # what it books for a limit beside a pin is not used
            picked.sort(key=demand.pins.__contains__)
            del picked[sum(amount for _, amount in demand.requested) :]
        picked += [uuid for uuid in self._claimed(pod, machine) if uuid not in demand.pins]
        percent = float(pod.annotations.get(USE_ANNOTATION, DEFAULT_USE))
        new = Workload(pod.to_model().ref, demand.pins, picked, demand.shared, percent)
        for old in self.workloads.values():
            clashes = set(new.pinned) & set(old.picked) | set(new.picked) & set(old.pinned)
            if not (new.shared and old.shared):
                clashes |= set(new.pinned) & set(old.pinned)
            if machine.uses_dra:
                clashes |= set(new.picked) & set(old.picked)
            self.double_booked += [f"{uuid}: {old.ref} and {new.ref}" for uuid in clashes]
        self.workloads[pod.key] = new
        return True

    def _pick(self, pod: WirePod, machine: Machine) -> list[str] | None:
        """Like the real one, it picks any devices that no request has, even pinned or busy ones."""
        picked: list[str] = []
        taken = Counter(uuid for other in self.workloads.values() for uuid in other.picked)
        for resource, amount in () if machine.uses_dra else pod.demand().requested:
            offered = Counter(uuid for name, uuid in machine.plugin_devices() if name == resource)
            unbooked = list((offered - taken).elements())
            if len(unbooked) < amount:
                return None
            random.shuffle(unbooked)
            if machine.replicas == 1 and len(set(unbooked) - self.outside_use.keys()) < amount:
                self.overfilled.append(pod.to_model().ref)
            picked += unbooked[:amount]
        return picked

    def _claimed(self, pod: WirePod, machine: Machine) -> list[str]:
        path = f"{dra.API}/namespaces/{pod.metadata.namespace}/resourceclaims"
        statuses = [c["status"] for c in self._kube.items(path)] if machine.uses_dra else []
        uuids = {name: (part or gpu).uuid for name, (gpu, part) in machine.dra_devices().items()}
        return [
            uuids[result["device"]]
            for status in statuses
            if any(user["uid"] == pod.key for user in status.get("reservedFor", ()))
            for result in status["allocation"]["devices"]["results"]
            if not result.get("adminAccess")
        ]


def _runs_as_processes(pod: WirePod) -> bool:
    """gpupin's own pods do, but for those that need a real kubelet's sockets."""
    is_ours = pod.labels.get("app.kubernetes.io/name") == "gpupin"
    return is_ours and pod.labels["app.kubernetes.io/component"] not in ("relay", "relay-limit")


def _is_relay(pod: WirePod) -> bool:
    return keys.component_labels("relay").items() <= pod.labels.items()


def _just_started(container: str) -> Json:
    state = {"running": {"startedAt": timestamp(time.time())}}
    return {"name": container, "ready": True, "restartCount": 0, "state": state}
