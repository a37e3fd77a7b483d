"""Starts a pod, and reads what it sees."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from gpupin.errors import ApiError
from gpupin.model.cluster import dra
from gpupin.model.cluster.probe import ANNOTATION, Probe
from gpupin.model.formats import keys, stored_assignment
from gpupin.model.reports.gpus import GpuRow
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.pods import pods_in
from gpupin_cli.doctor.installation import CANNOT_PULL, RESTRICTED
from gpupin_cli.verify.results import Ended, failed, skipped
from gpupin_cli.verify.site import Site
from gpupin_cli.verify.workspace import ACCOUNT, Workspace, wait

GRACE_SECONDS = 5
LIFE_IN_TIMEOUTS = 5  # after that the kubelet ends a pod, in case `verify` itself was killed
RUN_DOCTOR = "Run: gpupin doctor"
CHANGE_INJECTION = (
    "The chart's injection or runtimeClass does not fit this node's container runtime. "
    "`gpupin doctor --values` says which do."
)


class Wish(NamedTuple):
    """What a pod asks for."""

    pin: str | None = None
    like: GpuRow | None = None  # it requests one device of this one's resource
    annotations: Mapping[str, str] = {}
    allocate_mib: int = 0


class Seen(NamedTuple):
    pod: str  # as `namespace/name`
    probe: Probe
    assigned: set[str]  # by the extender, where the node follows that

    @property
    def uuids(self) -> set[str]:
        return set(self.probe.devices)


class Probes:
    def __init__(
        self, site: Site, workspace: Workspace, timeout: float, look_again: Callable[[], Site]
    ) -> None:
        self.site, self.timeout, self.look_again = site, timeout, look_again
        self.driver: str | None = None
        self._workspace, self._kube = workspace, workspace.kube
        self._path = pods_in(workspace.name)

    @contextmanager
    def running(self, name: str, wish: Wish) -> Iterator[Seen]:
        """Afterwards the pod is gone. After an interrupt it goes with its namespace."""
        try:
            self._kube.create(self._path, self._manifest(name, wish), timeout=30)
        except ApiError as error:
            raise failed("its pod was refused", str(error), RUN_DOCTOR) from error
        try:
            yield self._wait_until_seen(name, wish)
        except Ended:
            self._remove(name)
            raise
        self._remove(name)

    def _wait_until_seen(self, name: str, wish: Wish) -> Seen:
        def has_settled() -> bool:
            pod = self._kube.find(f"{self._path}/{name}")
            return pod is None or _probe_of(pod) is not None or _has_failed(pod)

        wait(has_settled, self.timeout)
        if (pod := self._kube.find(f"{self._path}/{name}")) is None:
            raise skipped("its pod was evicted for another")
        if (probe := _probe_of(pod)) is None:
            raise self._why_not_started(pod, wish)
        self.driver = self.driver or probe.driver
        assigned = stored_assignment.decode(_annotations(pod).get(stored_assignment.ANNOTATION))
        promised = set(assigned.devices(binding_only=True)) if assigned else set()
        return Seen(f"{self._workspace.name}/{name}", probe, promised)

    def _why_not_started(self, pod: Json, wish: Wish) -> Ended:
        status = pod["status"]
        if not pod["spec"].get("nodeName"):
            message = " ".join(each.get("message", "") for each in status.get("conditions", ()))
            now = self.look_again()
            pinnable = (row.uuid for row in now.pinnable)
            if (wish.like and not now.requestable) or (wish.pin and wish.pin not in pinnable):
                return skipped("its GPU was taken meanwhile", message)
            return failed(
                "its pod was not scheduled", message or "no scheduler tried it", RUN_DOCTOR
            )
        state = _state_of(pod)
        reason = state.get("reason") or status.get("reason") or status["phase"]
        detail = f"{reason}: {state.get('message') or status.get('message') or 'no message'}"
        if reason in CANNOT_PULL:
            return failed("the image was not pulled", detail, "Set image and image.pullSecrets.")
        if reason == "UnexpectedAdmissionError":
            return failed("the kubelet refused its pod", detail, "Run: gpupin relay status")
        if reason == "Error":
            remedy = (
                "Its pod must reach the API server, and its image be of this command's version."
            )
            return failed("its pod could not report", detail, remedy)
        if _has_failed(pod):
            return failed("its container did not start", detail, CHANGE_INJECTION)
        return failed("its pod did not start in time", detail, "Raise --timeout-seconds.")

    def _remove(self, name: str) -> None:
        self._kube.delete(f"{self._path}/{name}")
        wait(lambda: self._kube.find(f"{self._path}/{name}") is None, self.timeout)

    def _manifest(self, name: str, wish: Wish) -> Json:
        workspace, node = self._workspace, self.site.node
        env = {"NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
        env |= {keys.VISIBLE_DEVICES: wish.pin} if wish.pin else {}
        limits = {"memory": "1Gi"}
        limits |= {dra.limit_for(wish.like.resource or ""): "1"} if wish.like else {}
        container = {
            "name": "probe",
            **workspace.image,
            "args": ["probe", f"--pod-name={name}", f"--allocate-mib={wish.allocate_mib}"],
            "env": [{"name": key, "value": value} for key, value in env.items()],
            "resources": {"requests": {"cpu": "10m", "memory": "128Mi"}, "limits": limits},
            "securityContext": RESTRICTED,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        on_node = {"key": "metadata.name", "operator": "In", "values": [node.name]}
        terms = {"nodeSelectorTerms": [{"matchFields": [on_node]}]}
        spec = {
            "containers": [container],
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
            "tolerations": [{"key": t.key, "operator": "Exists"} for t in node.taints if t.lasts],
            "runtimeClassName": self.site.snapshot.flags["runtime_class"],
            "priorityClassName": workspace.name,
            "serviceAccountName": ACCOUNT,
            "imagePullSecrets": workspace.pull_secrets,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "activeDeadlineSeconds": round(LIFE_IN_TIMEOUTS * self.timeout) + 1,
            "enableServiceLinks": False,
        }
        return {"metadata": {"name": name, "annotations": wish.annotations}, "spec": spec}


def _annotations(pod: Json) -> Mapping[str, str]:
    return pod["metadata"].get("annotations") or {}


def _probe_of(pod: Json) -> Probe | None:
    text = _annotations(pod).get(ANNOTATION)
    return msgspec.json.decode(text, type=Probe) if text else None


def _state_of(pod: Json) -> Json:
    statuses = pod["status"].get("containerStatuses") or ()
    return next((state for each in statuses for state in each.get("state", {}).values()), {})


def _has_failed(pod: Json) -> bool:
    is_stuck = _state_of(pod).get("reason") in (*CANNOT_PULL, "CreateContainerError")
    return is_stuck or pod["status"]["phase"] in ("Failed", "Succeeded")
