"""As much of the API server as binding needs, with its clock. Tests say when calls fail."""

import json

import msgspec

from gpupin.errors import ApiError
from gpupin.sources import tables
from gpupin.sources.kube.client import Kube, Page
from gpupin.sources.objects.pods import WirePod
from sandbox.pods import pod
from scheduler_ext.bind.binder import Binder
from scheduler_ext.bind.term import TERM_ANNOTATION, TERM_OBJECT
from tests.builders import World, gpus

NODE = gpus("n")
LOST = ApiError(0, "no answer")


class FakeClock:
    def __init__(self):
        self.now = 1000.0

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.now += seconds


class FakeApi(Kube):
    def __init__(self):
        self.namespace, self.clock = "gpupin", FakeClock()
        self.pods, self.calls, self.bindings = {}, [], []
        self.term = {"metadata": {"resourceVersion": "1", "annotations": {}}}
        self._before = {}

    def add_pod(self, name, uid=None, **fields):
        self.pods[name] = manifest = pod(name, **fields)
        manifest["metadata"] |= {"uid": uid or name, "namespace": "team"}

    def node_of(self, name):
        return self.pods[name]["spec"].get("nodeName")

    @property
    def term_number(self):
        return int(self.term["metadata"]["annotations"].get(TERM_ANNOTATION, 0))

    def at_next(self, call, *outcomes):
        """For each of the next such calls: an error to raise, or a function to run first."""
        self._before.setdefault(call, []).extend(outcomes)

    def get(self, path, query=None, timeout=0):
        is_term = path.endswith(TERM_OBJECT)
        self._begin("read term" if is_term else "get pod")
        found = self.term if is_term else self.pods.get(path.rpartition("/")[2])
        if found is None:
            raise ApiError(404, "not found")
        return json.loads(json.dumps(found))

    def patch(self, path, body, content_type=None):
        self._begin("write term")
        version = self.term["metadata"]["resourceVersion"]
        if body["metadata"].get("resourceVersion", version) != version:
            raise ApiError(409, "the object has been modified")
        self.term["metadata"] = body["metadata"] | {"resourceVersion": str(int(version) + 1)}

    def pages(self, path, query=None, timeout=0):
        self._begin("list pods")
        node = query["fieldSelector"].partition("spec.nodeName=")[2]
        items = [each for name, each in self.pods.items() if self.node_of(name) == node]
        yield msgspec.json.decode(json.dumps({"metadata": {}, "items": items}), type=Page)

    def create(self, path, body, query=None, timeout=0):
        self.bindings.append(body)
        self._begin("bind")
        self.apply_binding(body)

    def apply_binding(self, binding):
        """With the chart's admission policy."""
        name, term = binding["metadata"]["name"], binding["metadata"]["annotations"]
        if self.term and int(term.get(TERM_ANNOTATION, self.term_number)) < self.term_number:
            raise ApiError(403, "another gpupin extender has taken over")
        if name not in self.pods:
            raise ApiError(404, "not found")
        uid = self.pods[name]["metadata"]["uid"]
        if self.node_of(name) or binding["metadata"].get("uid", uid) != uid:
            raise ApiError(409, "conflict")
        self.pods[name]["spec"]["nodeName"] = binding["target"]["name"]

    def lose_the_reply(self):
        """An outcome for `at_next("bind")`: the Binding is written, but the caller is not told."""
        self.apply_binding(self.bindings[-1])
        raise LOST

    def _begin(self, call):
        self.calls.append(call)
        self.clock.sleep(0.001)
        if outcomes := self._before.get(call):
            outcome = outcomes.pop(0)
            if isinstance(outcome, Exception):
                raise outcome
            outcome()


class Replica:
    """One extender. Its watch shows it the pods only when the test calls `watch`."""

    def __init__(self, api):
        self.api, self.world = api, World(NODE, gpus("other"))
        self.ledger = self.world.ledger
        self.binder = Binder(api, self.ledger, api.clock)

    def watch(self):
        table = tables.pods(self.ledger)
        uids = {each["metadata"]["uid"] for each in self.api.pods.values()}
        for uid in set(table.keys()) - uids:
            table.drop(uid)
        for each in self.api.pods.values():
            table.put(msgspec.convert(each, WirePod))

    def bind(self, name, node="n"):
        self.binder.bind("team", name, name, node)
