"""Collects the files of a bundle. What cannot be read is listed, and the rest goes in."""

import json
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial

import msgspec

from gpupin import __version__
from gpupin.errors import GpupinError
from gpupin.model.formats import keys
from gpupin.model.reports.gpus import gpu_rows
from gpupin.skipped import skipping
from gpupin.sources.kube.client import TIMEOUT_SECONDS, Json
from gpupin.sources.kube.nesting import decode
from gpupin.sources.objects import holds, plans
from gpupin.sources.objects.config_maps import config_maps_in
from gpupin.sources.objects.nodes import NODES
from gpupin.sources.objects.pods import PODS, WirePod, pods_in
from gpupin.sources.objects.reservations import RESERVATIONS
from gpupin_cli.bundle import redaction
from gpupin_cli.doctor import examine
from gpupin_cli.doctor.installation import OURS
from gpupin_cli.installed import CONFIG_MAP
from gpupin_cli.snapshot import Snapshot

MAX_LOG_LINES = 10_000
MAX_LOG_BYTES = 8 * 2**20
MAX_NODES_WITH_LOGS = 10
NAMES = (
    "It holds the names of nodes, of GPU pods with their namespaces, containers and owners, of "
    "reservations, and of gpupin's images and Prometheus; the GPUs' UUIDs; and the reasons given "
    "for cordons. It holds no Secret, no token, and no variable of a pod but "
    f"{keys.VISIBLE_DEVICES}."
)


class Contents:
    def __init__(self, snapshot: Snapshot, nodes_with_logs: Collection[str]) -> None:
        self._snapshot, self._kube = snapshot, snapshot.kube
        self._namespace, self._nodes_with_logs = snapshot.installation.namespace, nodes_with_logs
        self._pod_uids: set[str] = set()
        self.missing: list[str] = []

    def files(self) -> Iterator[tuple[str, str]]:
        documents: dict[str, Callable[[], object]] = {
            "versions": self._versions,
            "settings": partial(self._config_map, CONFIG_MAP),
            "doctor": lambda: list(examine(self._snapshot)),
            "gpus": lambda: list(gpu_rows(self._snapshot.view)),
            "nodes": self._nodes,
            "relays": self._relays,
            "holds": partial(self._config_map, holds.NAME),
            "plans": partial(self._config_map, plans.NAME),
            "reservations": lambda: list(map(redaction.reservation, self._items(RESERVATIONS))),
            "pods": self._pods,
            "events": self._events,
        }
        for name, read in documents.items():
            yield from self._file(f"{name}.json", partial(_as_json, read))
        try:
            yield from self._logs()
        except GpupinError as error:
            self.missing.append(f"logs: {error}")
        lines = [f"A support bundle, by gpupin {__version__}.", NAMES, *self._snapshot.notes]
        lines += [f"Not collected: {each}" for each in self.missing]
        yield from self._file("README.txt", lambda: "\n\n".join(lines) + "\n")

    def _file(self, name: str, read: Callable[[], str]) -> Iterator[tuple[str, str]]:
        try:
            yield name, redaction.without_credentials(read())
        except GpupinError as error:
            self.missing.append(f"{name}: {error}")

    def _versions(self) -> Json:
        containers = (each for pod in self._own_pods for each in pod["spec"]["containers"])
        return {
            "command": __version__,
            "kubernetes": self._kube.get("/version")["gitVersion"],
            "images": sorted({each["image"] for each in containers}),
        }

    def _config_map(self, name: str) -> object:
        return self._kube.get(f"{config_maps_in(self._namespace)}/{name}").get("data", {})

    def _nodes(self) -> list[Json]:
        names = {state.node.name for state in self._snapshot.view.states()}
        return [
            redaction.node(each)
            for each in self._items(NODES)
            if each["metadata"]["name"] in names
            or any(
                key.startswith(keys.NVIDIA_RESOURCES) for key in each["metadata"].get("labels", ())
            )
        ]

    def _relays(self) -> Json:
        return {
            node.name: {
                "label": node.relay_label,
                "inPath": node.relay is not None,
                "status": node.relay or node.last_relay_status,
            }
            for node in self._snapshot.ledger.directory.nodes.values()
            if node.relay_label or node.relay
        }

    def _pods(self) -> list[Json]:
        """Those that have ended too, since a pod that failed at its node is a likely subject."""
        ledger, found = self._snapshot.ledger, []
        own = {each["metadata"]["uid"] for each in self._own_pods}
        for each in self._items(PODS):
            uid = each["metadata"]["uid"]
            if uid in own or ledger.pod(uid) or self._asks_for_gpus(each):
                self._pod_uids.add(uid)
                found.append(redaction.pod(each))
        return found

    def _asks_for_gpus(self, pod: Json) -> bool:
        with skipping("pods", pod["metadata"]["name"]):
            is_gpu = self._snapshot.ledger.directory.is_gpu_resource
            return bool(msgspec.convert(pod, WirePod).demand(is_gpu))
        return False

    def _events(self) -> list[Json]:
        return [
            redaction.event(each)
            for each in self._items("/api/v1/events")
            if each["involvedObject"].get("uid") in self._pod_uids
            or (each.get("source") or {}).get("component") == "gpupin"
        ]

    def _logs(self) -> Iterator[tuple[str, str]]:
        chosen = self._nodes_with_logs or self._nodes_in_most_trouble()
        for pod in self._own_pods:
            if _runs_on_each_node(pod) and pod["spec"].get("nodeName") not in chosen:
                continue
            name, restarts = pod["metadata"]["name"], _restarts(pod)
            for container in (each["name"] for each in pod["spec"]["containers"]):
                for suffix in ("", ".previous") if restarts.get(container) else ("",):
                    read = partial(self._log, name, container, previous=bool(suffix))
                    yield from self._file(f"logs/{name}/{container}{suffix}.log", read)

    def _nodes_in_most_trouble(self) -> list[str]:
        def trouble(pod: Json) -> tuple[bool, int]:
            statuses = pod["status"].get("containerStatuses") or ()
            return not all(each.get("ready") for each in statuses), sum(_restarts(pod).values())

        pods = sorted(filter(_runs_on_each_node, self._own_pods), key=trouble, reverse=True)
        nodes = list(dict.fromkeys(pod["spec"].get("nodeName") for pod in pods))
        if others := nodes[MAX_NODES_WITH_LOGS:]:
            self.missing.append(f"the logs of {len(others)} more nodes; name nodes with --node")
        return nodes[:MAX_NODES_WITH_LOGS]

    def _log(self, pod: str, container: str, *, previous: bool) -> str:
        query: dict[str, str | int] = {"container": container, "previous": str(previous).lower()}
        query |= {"tailLines": MAX_LOG_LINES, "limitBytes": MAX_LOG_BYTES}
        chunks = self._kube.stream(f"{pods_in(self._namespace)}/{pod}/log", query, TIMEOUT_SECONDS)
        return b"".join(chunks).decode(errors="replace")

    @cached_property
    def _own_pods(self) -> list[Json]:
        return self._kube.items(pods_in(self._namespace), OURS)

    def _items(self, path: str) -> Iterator[Json]:
        """A page at a time, since a cluster's pods may not fit into memory."""
        return (decode(raw, dict) for page in self._kube.pages(path) for raw in page.items or ())


def _as_json(read: Callable[[], object]) -> str:
    return json.dumps(msgspec.json.decode(msgspec.json.encode(read())), indent=1) + "\n"


def _runs_on_each_node(pod: Json) -> bool:
    return any(each["kind"] == "DaemonSet" for each in pod["metadata"].get("ownerReferences", ()))


def _restarts(pod: Json) -> dict[str, int]:
    statuses = pod["status"].get("containerStatuses") or ()
    return {each["name"]: each.get("restartCount", 0) for each in statuses}
