"""A generated cluster that answers as the API server and Prometheus do, since two cores cannot
hold a real one of 5,000 nodes.    python -m benchmarks.source PORT NODES

GET /control/<name> steers it: `quiet` holds Prometheus' answers, `refresh` lets them flow, and
`relist` ends the pod watch with a 410.
"""

import json
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

import click

from benchmarks import fleet
from benchmarks.queues import QUEUES, Waiting, quotas
from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json
from gpupin.sources.prometheus.dcgm_queries import MAX_SERIES_AT_ONCE, PARTS
from sandbox.pods import container, pod
from sandbox.telemetry import QuietServer

PODS_PER_NODE, GPU_PODS_PER_NODE = 30, 8
UID_PREFIX = "00000000-0000-0000-0000-"
GONE = b'{"type":"ERROR","object":{"code":410,"message":"too old resource version"}}\n'


def pod_template(gpus: int | None) -> bytes:
    """About 5 kB, as a real pod is with its managed fields."""
    env = [{"name": f"SETTING_{number}", "value": "x" * 20} for number in range(10)]
    main = container(gpus=gpus, env=env)
    manifest = pod(
        "pod-@POD@", containers=[main], nodeName="node-@NODE@", labels={"app": "trainer"}
    )
    manifest["metadata"] |= {
        "namespace": "@NAMESPACE@",
        "uid": f"{UID_PREFIX}@POD@",
        "creationTimestamp": "2020-01-01T00:00:00Z",
        "ownerReferences": [{"kind": "Job", "name": "job-@NODE@", "controller": True}],
        "managedFields": [{"fieldsV1": {f"f:field-{number}": {".": {}} for number in range(140)}}],
    }
    kinds = ("Initialized", "Ready", "ContainersReady", "PodScheduled")
    conditions = [
        {"type": k, "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"} for k in kinds
    ]
    return json.dumps(
        manifest | {"status": {"phase": "Running", "conditions": conditions}}
    ).encode()


class Source:
    def __init__(self, size: int, relays: bool, queue: list[Waiting], namespaces: int) -> None:
        self.waiting = [json.dumps(each.manifest).encode() for each in queue]
        self.namespaces = [f"team-{n}" for n in range(namespaces)] or ["team"]
        self.lists = {
            "namespaces": [{"metadata": {"name": name}} for name in self.namespaces],
            "resourcequotas": quotas(queue),
            "rolebindings": list(map(_role_binding, self.namespaces)),
        }
        self.machines = fleet.machines(size)
        self.nodes = [self._node(at, relays) for at in range(size)]
        self.home = {uuid: at for at, machine in enumerate(self.machines) for uuid in machine.uuids}
        self.templates = (pod_template(None), pod_template(1))
        self.flowing, self.expired = threading.Event(), threading.Event()
        self.flowing.set()
        self.polls = self.pod_lists = 0
        # From one poll to the next, a tenth of the devices start or stop working.
        self.loads = [
            self._answers(lambda at: 90 * (at % 20 != 0)),
            self._answers(lambda at: 90 * (at % 20 != 1)),
        ]
        self.ages = self._answers(lambda at: 1, brief=True)
        self.averages = self._answers(lambda at: 85, brief=True)

    def _node(self, at: int, has_relay: bool) -> bytes:
        machine = self.machines[at]
        # A quarter of the nodes offer more than their pods hold, so that filter has a choice.
        machine.replicas = 1 if at % 4 else 2
        holders = {u: _uid(at * PODS_PER_NODE + n) for n, u in enumerate(machine.uuids)}
        node = (
            fleet.node_with_relay(machine, holders=holders)
            if has_relay
            else fleet.labelled_node(machine)
        )
        node["metadata"]["labels"] |= {
            f"feature.node.kubernetes.io/f{n}": "true" for n in range(60)
        }
        return json.dumps(node).encode()

    def _answers(self, value: Callable[[int], int], *, brief: bool = False) -> dict[str, bytes]:
        """By the label matcher that asks for a part of the devices, or "" for all of them."""
        results: dict[str, list[object]] = {part: [] for part in ("", *PARTS)}
        for at, (uuid, home) in enumerate(self.home.items()):
            holder = f"pod-{home * PODS_PER_NODE + at % GPU_PODS_PER_NODE:012}"
            labels = {
                "Hostname": f"node-{home:04}",
                "modelName": "NVIDIA A100-SXM4-40GB",
                "namespace": "gpu-operator",
                "pod": f"nvidia-dcgm-exporter-{home:05}",
                "exported_namespace": self._namespace_of(
                    home * PODS_PER_NODE + at % GPU_PODS_PER_NODE
                ),
                "exported_pod": holder,
            }
            metric = {"UUID": uuid} if brief else {"UUID": uuid, **labels}
            for part in ("", PARTS[int(uuid.removeprefix("GPU-")[0], 16)]):
                results[part].append({"metric": metric, "value": [0, str(value(at))]})
        return {part: _vector(result) for part, result in results.items()}

    def _query(self, promql: str) -> bytes:
        if promql.startswith("count"):
            count = {"metric": {}, "value": [0, str(len(self.home))]}
            return _vector([count] if len(self.home) > MAX_SERIES_AT_ONCE else [])
        if promql.startswith("max by (signal"):  # once in each poll. Every GPU is healthy
            self.flowing.wait()
            self.polls += 1
            return _vector([])
        answers = self.ages if "timestamp" in promql else self.loads[self.polls % 2]
        if "avg_over_time" in promql:
            answers = self.averages
        return answers[next((part for part in PARTS if part in promql), "")]

    def _namespace_of(self, pod_number: int) -> str:
        node, place = divmod(pod_number, PODS_PER_NODE)
        return self.namespaces[(node * GPU_PODS_PER_NODE + place) % len(self.namespaces)]

    def _pod(self, at: int) -> bytes:
        if at >= (running := len(self.nodes) * PODS_PER_NODE):
            return self.waiting[at - running]
        template = self.templates[at % PODS_PER_NODE < GPU_PODS_PER_NODE]
        template = template.replace(b"@NAMESPACE@", self._namespace_of(at).encode())
        return template.replace(b"@POD@", b"%012d" % at).replace(
            b"@NODE@", b"%04d" % (at // PODS_PER_NODE)
        )

    def answer(self, path: str, query: dict[str, str]) -> bytes | None:
        name = path.rpartition("/")[2]
        if path.startswith("/control/"):
            actions = {
                "quiet": self.flowing.clear,
                "refresh": self.flowing.set,
                "relist": self.expired.set,
            }
            actions.get(name, int)()
            return json.dumps({"polls": self.polls, "podLists": self.pod_lists}).encode()
        if name == "query":
            return self._query(query["query"])
        if name in self.lists:  # none of them has a label
            found = [] if "labelSelector" in query else self.lists[name]
            return _list([json.dumps(each).encode() for each in found], "")
        if name not in ("pods", "nodes"):
            return None
        if selector := query.get("labelSelector"):
            at = self.home.get(selector.removeprefix(keys.UUID_LABEL))
            return _list([] if at is None else [self.nodes[at]], "")
        total = len(self.nodes)
        total = total * PODS_PER_NODE + len(self.waiting) if name == "pods" else total
        start = int(query.get("continue", 0))
        end = min(total, start + int(query["limit"]))
        self.pod_lists += name == "pods" and end == total
        item = self._pod if name == "pods" else self.nodes.__getitem__
        return _list(list(map(item, range(start, end))), str(end) if end < total else "")

    def watch(self, path: str, seconds: float) -> bytes:
        if not path.endswith("/pods"):
            time.sleep(seconds)
        elif self.expired.wait(seconds):
            self.expired.clear()
            return GONE
        return b""


def _role_binding(namespace: str) -> Json:
    """Each namespace has one user, whose name and token are the namespace's name."""
    metadata = {"name": "edit", "namespace": namespace, "uid": namespace}
    return {"metadata": metadata, "subjects": [{"kind": "User", "name": namespace}]}


def _reply_to_write(path: str, body: Json) -> Json:
    """Reviews are answered, and all else is taken and forgotten."""
    spec = body.get("spec") or {}
    if path.endswith("/tokenreviews"):
        return {"status": {"authenticated": True, "user": {"username": spec["token"]}}}
    if path.endswith("/subjectaccessreviews"):
        return {"status": {"allowed": spec["resourceAttributes"].get("namespace") == spec["user"]}}
    return body


def _uid(pod_number: int) -> str:
    return f"{UID_PREFIX}{pod_number:012}"


def _vector(result: list[object]) -> bytes:
    return json.dumps({"status": "success", "data": {"result": result}}).encode()


def _list(items: list[bytes], more: str) -> bytes:
    head = json.dumps({"resourceVersion": "1", "continue": more}).encode()
    return b'{"metadata":%s,"items":[%s]}' % (head, b",".join(items))


@click.command()
@click.argument("port", type=int)
@click.argument("size", type=int)
@click.option("--relays", is_flag=True)
@click.option("--queue", type=click.Choice(list(QUEUES)), default="pins")
@click.option("--waiting", default=0, help="The pods in that queue.")
@click.option("--namespaces", default=0, help="Spread the running pods over so many.")
def main(port: int, size: int, relays: bool, queue: str, waiting: int, namespaces: int) -> None:
    source = Source(size, relays, QUEUES[queue](waiting, size), namespaces)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            url = urlsplit(self.path)
            query = {name: values[0] for name, values in parse_qs(url.query).items()}
            if "watch" in query:
                self._head(200, "Connection", "close")
                self.wfile.write(source.watch(url.path, float(query["timeoutSeconds"])))
            else:
                body = source.answer(url.path, query)
                self._head(404 if body is None else 200, "Content-Length", str(len(body or b"")))
                self.wfile.write(body or b"")

        def do_POST(self) -> None:
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(_reply_to_write(urlsplit(self.path).path, sent)).encode()
            self._head(200, "Content-Length", str(len(body)))
            self.wfile.write(body)

        do_PATCH = do_POST

        def _head(self, status: int, header: str, value: str) -> None:
            self.send_response(status)
            self.send_header(header, value)
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            pass

    QuietServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    main()
