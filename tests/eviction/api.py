"""As much of the API server as preemption needs, with the disruption controller's status.

A pod's name is its UID, and is unique in the cluster.
"""

import json
import math
import re
from datetime import UTC, datetime

import msgspec

from gpupin.errors import ApiError
from gpupin.sources.kube.client import Kube, Page
from gpupin.sources.objects.reservations import NAMESPACES, RESERVATIONS, WireReservation
from scheduler_ext.bind.term import TERM_ANNOTATION, TERM_OBJECT

HOME = "/api/v1/namespaces/gpupin"
PLANS, HOLDS = f"{HOME}/configmaps/gpupin-plans", f"{HOME}/configmaps/gpupin-holds"
TERM = f"{HOME}/serviceaccounts/{TERM_OBJECT}"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/gpupin/leases/scheduler"
POD = re.compile(r"/api/v1/namespaces/[^/]+/pods/([^/]+)(?:/(binding|eviction|status))?")


def as_time(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def copy_of(found):
    return msgspec.json.decode(msgspec.json.encode(found))


def is_ending(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_ready(pod):
    return condition(pod, "Ready").get("status") == "True"


def condition(pod, kind):
    return next((each for each in pod["status"]["conditions"] if each["type"] == kind), {})


def set_condition(pod, kind, **fields):
    others = [each for each in pod["status"]["conditions"] if each["type"] != kind]
    pod["status"]["conditions"] = [*others, {"type": kind, **fields}]


def covers(budget, pod):
    selector = budget["spec"]["selector"]["matchLabels"]
    is_here = budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
    return is_here and selector.items() <= pod["metadata"].get("labels", {}).items()


def follow_reservations(directory):
    """A watch of objects."""

    def changed(path, found):
        if path.startswith(RESERVATIONS):
            model = found and msgspec.convert(found, WireReservation).to_model()
            directory.put_reservation(path.rpartition("/")[2], model)

    return changed


class ApiServer:
    def __init__(self, clock):
        self.clock = clock
        self.pods, self.budgets, self.events = {}, [], {}
        self.objects = {
            path: {"metadata": {"resourceVersion": "1"}} for path in (PLANS, HOLDS, TERM)
        }
        # Each is called with a pod's name and manifest, or None if it has gone.
        self.pod_watches = []
        self.object_watches = []  # with a path and an object
        self.before_eviction = lambda name: None
        self._deleted_at = {}

    def stored(self, path):
        """The JSON in one of gpupin's ConfigMaps."""
        return json.loads(next(iter(self.objects[path].get("data", {}).values()), "{}"))

    def told(self, name):
        """The reason and message of each of the pod's Events."""
        about = (each for each in self.events.values() if each["involvedObject"]["name"] == name)
        return [(each["reason"], each["message"]) for each in about]

    def add_pod(self, manifest, namespace):
        name, created = manifest["metadata"]["name"], as_time(int(self.clock.time()))
        manifest["metadata"] |= {"uid": name, "namespace": namespace, "creationTimestamp": created}
        self.pods[name] = manifest | {"status": {"phase": "Pending", "conditions": []}}
        self.pod_changed(name)

    def pod_changed(self, name):
        for send in self.pod_watches:
            send(name, copy_of(self.pods.get(name)))

    def bind(self, name, node, annotations=None):
        pod = self.pods[name]
        pod["spec"]["nodeName"] = node
        pod["metadata"]["annotations"] = pod["metadata"].get("annotations", {}) | (
            annotations or {}
        )
        pod["status"].pop("nominatedNodeName", None)
        now = as_time(int(self.clock.time()))
        set_condition(pod, "PodScheduled", status="True", lastTransitionTime=now)
        self.pod_changed(name)

    def mark_ready(self, name):
        if pod := self.pods.get(name):
            pod["status"]["phase"] = "Running"
            set_condition(pod, "Ready", status="True")
            self.pod_changed(name)

    def delete(self, name, grace=None):
        """Gracefully, if the pod has a node. A second deletion can only shorten that."""
        pod = self.pods[name]
        metadata, own = pod["metadata"], pod["spec"].get("terminationGracePeriodSeconds", 30)
        grace = own if grace is None else grace
        if "nodeName" not in pod["spec"]:
            self.remove(name)
        elif grace < metadata.get("deletionGracePeriodSeconds", math.inf):
            since = self._deleted_at.setdefault(name, self.clock.time())
            metadata["deletionTimestamp"] = as_time(int(max(since + grace, self.clock.time())))
            metadata["deletionGracePeriodSeconds"] = grace
            self.pod_changed(name)

    def remove(self, name):
        if self.pods.pop(name, None):
            self.pod_changed(name)

    def add_budget(self, namespace, labels, min_available):
        spec = {"selector": {"matchLabels": labels}, "minAvailable": min_available}
        self.budgets.append({"metadata": {"namespace": namespace}, "spec": spec})
        self.update_budgets()

    def update_budgets(self):
        """One run of the disruption controller."""
        for budget in self.budgets:
            covered = (pod for pod in self.pods.values() if covers(budget, pod))
            healthy = sum(is_ready(pod) and not is_ending(pod) for pod in covered)
            desired = budget["spec"]["minAvailable"]
            budget["status"] = {
                "currentHealthy": healthy,
                "desiredHealthy": desired,
                "disruptionsAllowed": max(0, healthy - desired),
            }

    def evict(self, name, grace, *, dry_run):
        pod = self.pods[name]
        budgets = [each["status"] for each in self.budgets if covers(each, pod)]
        if budgets and not is_ending(pod) and pod["status"]["phase"] != "Pending":
            if len(budgets) > 1:
                raise ApiError(500, "This pod has more than one PodDisruptionBudget")
            if budgets[0]["disruptionsAllowed"] == 0:
                raise ApiError(429, "Cannot evict pod as it would violate its disruption budget.")
            budgets[0]["disruptionsAllowed"] -= not dry_run
        if not dry_run:
            self.before_eviction(name)
            self.delete(name, grace)

    def write(self, path, found):
        """None deletes the object."""
        self.objects[path] = found
        if found is None:
            del self.objects[path]
        for send in self.object_watches:
            send(path, copy_of(found))

    def reserve(self, name, spec):
        """Creates or edits a GPUReservation."""
        created = {"name": name, "creationTimestamp": as_time(int(self.clock.time()))}
        old = self.objects.get(f"{RESERVATIONS}/{name}", {"metadata": created})
        metadata = old["metadata"] | {
            "generation": old["metadata"].get("generation", 0) + 1,
            "resourceVersion": str(int(old["metadata"].get("resourceVersion", 0)) + 1),
        }
        self.write(f"{RESERVATIONS}/{name}", old | {"metadata": metadata, "spec": spec})

    def check_term(self, annotations):
        """The chart's admission policy."""
        current = int(self.objects[TERM]["metadata"].get("annotations", {}).get(TERM_ANNOTATION, 0))
        if int(annotations.get(TERM_ANNOTATION, current)) < current:
            raise ApiError(403, "another gpupin extender has taken over")


class Client(Kube):
    """`before_call` gets each call's method and path, and may take time or raise."""

    def __init__(self, api, before_call=lambda method, path: None):
        self.api, self.namespace, self.before_call = api, "gpupin", before_call

    def get(self, path, query=None, timeout=0):
        self.before_call("GET", path)
        match = POD.fullmatch(path)
        if (found := self.api.pods.get(match[1]) if match else self.api.objects.get(path)) is None:
            raise ApiError(404, f"{path} not found")
        return copy_of(found)

    def pages(self, path, query=None, timeout=0):
        self.before_call("LIST", path)
        items = self.api.budgets if path.endswith("budgets") else self.api.pods.values()
        if path == NAMESPACES:
            key, _, value = query["labelSelector"].partition("=")
            every = (o for p, o in self.api.objects.items() if p.rpartition("/")[0] == path)
            items = [each for each in every if each["metadata"]["labels"].get(key) == value]
        if namespace := path.partition("/namespaces/")[2].partition("/")[0]:
            items = [each for each in items if each["metadata"]["namespace"] == namespace]
        if node := (query or {}).get("fieldSelector", "").partition("spec.nodeName=")[2]:
            items = [each for each in items if each["spec"].get("nodeName") == node]
        page = msgspec.json.encode({"metadata": {}, "items": list(items)})
        yield msgspec.json.decode(page, type=Page)

    def create(self, path, body, query=None, timeout=0):
        dry_run = "dryRun" in (query or {})
        self.before_call("DRY RUN" if dry_run else "POST", path)
        if path.endswith("/events"):
            if self.api.events.setdefault(body["metadata"]["name"], body) is not body:
                raise ApiError(409, "already exists")
            return
        name, verb = POD.fullmatch(path).groups()
        self.api.check_term(body["metadata"]["annotations"])
        if name not in self.api.pods:
            raise ApiError(404, f"pod {name} not found")
        if verb == "eviction":
            assert body["deleteOptions"]["preconditions"] == {"uid": name}
            self.api.evict(name, body["deleteOptions"].get("gracePeriodSeconds"), dry_run=dry_run)
        elif "nodeName" in self.api.pods[name]["spec"]:
            raise ApiError(409, "already bound")
        else:
            self.api.bind(name, body["target"]["name"], body["metadata"]["annotations"])

    def patch(self, path, body, content_type=None):
        self.before_call("PATCH", path)
        path, body = path.removesuffix("/status"), copy_of(body)
        if match := POD.fullmatch(path):
            (added,) = body["status"]["conditions"]
            return set_condition(self.api.pods[match[1]], added.pop("type"), **added)
        if (found := self.api.objects.get(path)) is None:
            raise ApiError(404, f"{path} not found")
        version, metadata = found["metadata"]["resourceVersion"], body.get("metadata", {})
        if metadata.get("resourceVersion", version) != version:
            raise ApiError(409, "the object has been modified")
        metadata = found["metadata"] | metadata | {"resourceVersion": str(int(version) + 1)}
        self.api.write(path, found | body | {"metadata": metadata})
        return copy_of(self.api.objects[path])

    def delete(self, path, options=None, timeout=0):
        self.before_call("DELETE", path)
        if (name := POD.fullmatch(path)[1]) in self.api.pods:
            assert options["preconditions"] == {"uid": name}
            self.api.before_eviction(name)
            self.api.delete(name, options["gracePeriodSeconds"])

    def apply(self, path, body):
        self.before_call("PATCH", path)
        self.api.write(path, body)
