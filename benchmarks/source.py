"""A generated cluster that answers as the API server and Prometheus do, since two cores cannot
hold a real one of 5,000 nodes.    python -m benchmarks.source PORT NODES [relays]

GET /control/<name> steers it: `quiet` holds Prometheus' answers, `refresh` lets them flow, and
`relist` ends the pod watch with a 410.
"""

import json
import sys
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from benchmarks import fleet
from gpupin.model.formats import keys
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
        "namespace": "team",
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
    def __init__(self, size: int, relays: bool) -> None:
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
                "exported_namespace": "team",
                "exported_pod": holder,
            }
            metric = {"UUID": uuid} if brief else {"UUID": uuid, **labels}
            for part in ("", PARTS[int(uuid.removeprefix("GPU-")[0], 16)]):
                results[part].append({"metric": metric, "value": [0, str(value(at))]})
        return {part: _vector(result) for part, result in results.items()}

    def _query(self, promql: str) -> bytes:
        if promql.startswith("count"):  # the first of a poll
            self.flowing.wait()
            self.polls += 1
            count = {"metric": {}, "value": [0, str(len(self.home))]}
            return _vector([count] if len(self.home) > MAX_SERIES_AT_ONCE else [])
        if promql.startswith("max by (signal"):  # every GPU is healthy
            return _vector([])
        answers = self.ages if promql.startswith("min") else self.loads[self.polls % 2]
        if "avg_over_time" in promql:
            answers = self.averages
        return answers[next((part for part in PARTS if part in promql), "")]

    def _pod(self, at: int) -> bytes:
        template = self.templates[at % PODS_PER_NODE < GPU_PODS_PER_NODE]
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
        if name not in ("pods", "nodes", "namespaces"):
            return None
        if selector := query.get("labelSelector"):
            at = self.home.get(selector.removeprefix(keys.UUID_LABEL))
            return _list([] if at is None else [self.nodes[at]], "")
        if name == "namespaces":
            return _list([b'{"metadata":{"name":"team"}}'], "")
        total = len(self.nodes) * (PODS_PER_NODE if name == "pods" else 1)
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


def _uid(pod_number: int) -> str:
    return f"{UID_PREFIX}{pod_number:012}"


def _vector(result: list[object]) -> bytes:
    return json.dumps({"status": "success", "data": {"result": result}}).encode()


def _list(items: list[bytes], more: str) -> bytes:
    head = json.dumps({"resourceVersion": "1", "continue": more}).encode()
    return b'{"metadata":%s,"items":[%s]}' % (head, b",".join(items))


def main(port: int, size: int, relays: bool) -> None:
    source = Source(size, relays)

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

        def _head(self, status: int, header: str, value: str) -> None:
            self.send_response(status)
            self.send_header(header, value)
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            pass

    QuietServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), "relays" in sys.argv)
