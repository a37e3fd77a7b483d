"""The parts of each object that go into a bundle. A field that is not named here stays out."""

import re
from collections.abc import Mapping

from gpupin.model.formats import keys, processes
from gpupin.sources.kube.client import Json

_OUR_KEY = re.compile(r"([\w.-]+\.)?(gpupin\.io|nvidia\.com|hami\.io|nvidia\.cdi\.k8s\.io)(/|$)")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s\"\\]*@")
_URL_QUERY = re.compile(r"(https?://[^\s\"?]*)\?[^\s\"\\]*")
METADATA = ("name", "namespace", "uid", "creationTimestamp", "deletionTimestamp", "generation")
POD_SPEC = (
    "nodeName",
    "nodeSelector",
    "affinity",
    "tolerations",
    "schedulerName",
    "schedulingGates",
    "priority",
    "priorityClassName",
    "preemptionPolicy",
    "runtimeClassName",
    "resourceClaims",
    "activeDeadlineSeconds",
    "terminationGracePeriodSeconds",
)
NODE_INFO = ("kubeletVersion", "containerRuntimeVersion", "osImage", "kernelVersion")
# The kubelet's other messages can quote a container's output, command or variables.
KUBELET_REASONS = ("UnexpectedAdmissionError", "NodeAffinity", "FailedPrepareDynamicResources")
SCHEDULER_REASONS = ("Scheduled", "FailedScheduling", "Preempted")


def without_credentials(text: str) -> str:
    """Of any URL in it."""
    return _URL_QUERY.sub(r"\1", _URL_CREDENTIALS.sub("", text))


def node(found: Json) -> Json:
    status = found.get("status") or {}
    return {
        "metadata": metadata(found),
        "spec": _only(found.get("spec"), "taints", "unschedulable"),
        "status": _only(status, "capacity", "allocatable")
        | {
            "conditions": _conditions(status),
            "nodeInfo": _only(status.get("nodeInfo"), *NODE_INFO),
        },
    }


def pod(found: Json) -> Json:
    spec, status = found["spec"], found.get("status") or {}
    containers = {
        key: [_container(each) for each in spec[key]]
        for key in ("initContainers", "containers")
        if spec.get(key)
    }
    statuses = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    told = ("message",) if status.get("reason") in KUBELET_REASONS else ()
    return {
        "metadata": metadata(found),
        "spec": _only(spec, *POD_SPEC) | containers,
        "status": _only(status, "phase", "reason", "startTime", "nominatedNodeName", *told)
        | {"conditions": _conditions(status), "containers": list(map(_container_status, statuses))},
    }


def event(found: Json) -> Json:
    reasons = (*KUBELET_REASONS, *SCHEDULER_REASONS)
    is_ours = (found.get("source") or {}).get("component") == "gpupin"
    told = ("message",) if is_ours or found.get("reason") in reasons else ()
    about = _only(found["involvedObject"], "kind", "namespace", "name", "uid")
    times = ("firstTimestamp", "lastTimestamp", "eventTime")
    return {"about": about} | _only(found, "type", "reason", "count", *times, *told)


def reservation(found: Json) -> Json:
    return {"metadata": _only(found["metadata"], *METADATA)} | _only(found, "spec", "status")


def metadata(found: Json) -> Json:
    given = found["metadata"]
    ours = {key: _ours(given.get(key) or {}) for key in ("labels", "annotations")}
    owners = [_only(each, "kind", "name") for each in given.get("ownerReferences") or ()]
    return _only(given, *METADATA) | ours | {"ownerReferences": owners}


def _ours(values: Mapping[str, str]) -> Json:
    """Without the names of programs and Unix users."""
    return {k: v for k, v in values.items() if _OUR_KEY.match(k) and k != processes.ANNOTATION}


def _container(found: Json) -> Json:
    env = (each for each in found.get("env") or () if each["name"] == keys.VISIBLE_DEVICES)
    return _only(found, "name", "resources", "restartPolicy") | {"env": list(env)}


def _container_status(found: Json) -> Json:
    states = {
        key: {
            name: _only(state, "reason", "exitCode", "startedAt", "finishedAt")
            for name, state in (found.get(key) or {}).items()
        }
        for key in ("state", "lastState")
    }
    return _only(found, "name", "ready", "restartCount") | states


def _conditions(status: Json) -> list[Json]:
    return [
        _only(each, "type", "status", "reason", "lastTransitionTime")
        | (_only(each, "message") if each["type"] == "PodScheduled" else {})
        for each in status.get("conditions") or ()
    ]


def _only(found: Json | None, *names: str) -> Json:
    return {name: found[name] for name in names if found and name in found}
