"""`gpupin demo`. Every outcome that it prints is read back from the API server."""

import contextlib
import signal
import sys
import textwrap
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import msgspec

from gpupin.errors import ApiError, GpupinError
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.selector_annotations import MODEL
from gpupin.model.formats import keys
from gpupin.model.formats.reservation import API_VERSION, KIND
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.nodes import NODES, WireNode
from gpupin.sources.objects.pods import WirePod
from gpupin.sources.objects.reservations import RESERVATIONS
from sandbox.cluster import Sandbox
from sandbox.hardware import A100, H100, L4, Machine
from sandbox.kubelets import USE_ANNOTATION
from sandbox.namespace import Namespace
from sandbox.pods import pod, waits_because
from sandbox.processes import fetch, wait_for
from webhook.edits.manifest import node_terms

Say = Callable[[str], object]

ONE = Machine("gpu-1").add(A100, 4)
TWO = Machine("gpu-2").add(A100, 4)
THREE = Machine("gpu-3").add(H100, slices=["3g.40gb", "2g.20gb", "1g.10gb", "1g.10gb"])
FOUR = Machine("gpu-4", relay=True).add(A100, 4)
FIVE = Machine("gpu-5", relay="exact").add(A100, 3).add(L4)
VALUES = {"webhook": {"replicas": 1}, "scheduler": {"replicas": 1}}


def play(say: Say, *, keep: bool) -> None:
    with Sandbox([ONE, TWO, THREE], say) as sandbox:
        say("Installing the Helm chart, with three simulated GPU nodes and one without GPUs")
        dashboard = {"enabled": keep, "publicNames": True}
        sandbox.release.install(VALUES | {"dashboard": dashboard, "reclaim": {"noticeSeconds": 3}})
        sandbox.prometheus.wait_for_samples()
        story = Story(sandbox, say)
        story.tell()
        if keep:
            story.prepare_for_visitors()
            with contextlib.suppress(KeyboardInterrupt):
                signal.pause()


class Story:
    def __init__(self, sandbox: Sandbox, say: Say) -> None:
        self._sandbox, self._say = sandbox, say
        self._pods = sandbox.namespace("default")

    def tell(self) -> None:
        scenes = (
            self.pin,
            self.refuse,
            self.queue,
            self.avoid,
            self.burst,
            self.share,
            self.select,
            self.lend,
            self.reclaim,
        )
        for number, scene in enumerate(scenes, 1):
            self._say(f"\n{number}. {scene.__doc__}")
            scene()

    def pin(self) -> None:
        """A pod that pins a GPU lands on the node that has it."""
        created = self._pods.create(pod("first", pin=TWO.uuids[0]))
        (requirement,) = (node_terms(created["spec"]) or [{}])[0]["matchExpressions"]
        self._report(f"first sets {keys.VISIBLE_DEVICES}={TWO.uuids[0]}")
        self._report(f"first gained the node affinity {requirement['key']}")
        self._report(f"first runs on {self._pods.wait_until_running('first')}")

    def refuse(self) -> None:
        """A pin that cannot work is refused at creation."""
        real = ONE.uuids[0]
        self._refused(pod("typo", pin=real[:-2] + real[-1] + real[-2]))
        self._refused(pod("apart", pin=f"{ONE.uuids[1]},{TWO.uuids[1]}"))

    def queue(self) -> None:
        """A second pin of the same GPU waits for the first."""
        self._pods.create(pod("second", pin=TWO.uuids[0]))
        self._report(f"second waits: {self._pods.wait_until_waiting('second')}")
        self._pods.finish("first")
        self._report(f"first has {self._pods.get('first')['status']['phase']}")
        self._report(f"second runs on {self._pods.wait_until_running('second')}")
        self._pods.clear()

    def avoid(self) -> None:
        """A request for any 2 GPUs avoids those that are busy outside Kubernetes."""
        self._sandbox.kubelets.outside_use.update(dict.fromkeys(ONE.uuids, 80))
        metrics = f"http://{self._sandbox.release.service('scheduler')}/metrics"
        busy = f'gpupin_foreign_gpus{{node="{ONE.name}"}} 4'
        wait_for("readings of the load", lambda: busy in (fetch(metrics) or ""))
        self._report(f"someone logs in to {ONE.name} and starts work on its 4 GPUs")
        self._pods.create(pod("pair", gpus=2))
        self._report(f"pair runs on {self._pods.wait_until_running('pair')}")

    def burst(self) -> None:
        """Six pods arrive at once for the two GPUs that are left."""
        names = [f"job-{number}" for number in range(1, 7)]
        with ThreadPoolExecutor(len(names)) as pool:
            list(pool.map(self._pods.create, (pod(name, gpus=1) for name in names)))

        def waiting() -> list[str]:
            pods = self._pods.pods()
            return [
                waits_because(p)
                for p in pods
                if msgspec.convert(p, WirePod).to_model().unschedulable
            ]

        wait_for(
            "the burst to be scheduled", lambda: len(self._pods.running()) + len(waiting()) == 7
        )
        placed = self._report_running(names)
        self._report(f"{len(waiting())} wait: {waiting()[0]}")
        self._sandbox.kubelets.outside_use.clear()
        self._report(f"the work on {ONE.name} stops")
        wait_for("the others to run", lambda: len(self._pods.running()) == 7)
        self._report_running([name for name in names if name not in placed])

    def share(self) -> None:
        """With the relay, a pin and ordinary pods share a node, each on its own GPU."""
        self._pods.clear()
        self._add(FOUR)
        self._pods.create(pod("pinned", pin=FOUR.uuids[0]))
        self._report_devices("pinned")
        names = ["any-1", "any-2", "any-3"]
        for name in names:
            self._pods.create(pod(name, gpus=1, nodeSelector={keys.HOSTNAME_LABEL: FOUR.name}))
        for name in names:
            self._report_devices(name)

    def select(self) -> None:
        """On a node with two models, a pod asks for one by name and gets it."""
        self._add(FIVE)
        self._report(f"{FIVE.name} has 3 A100s and an L4, and a relay in mode exact")
        self._pods.create(pod("small", gpus=1, annotations={MODEL: "L4"}))
        self._report(f"small asks for 1 {keys.GPU_RESOURCE}, with the annotation {MODEL}: L4")
        self._report_devices("small")

    def lend(self) -> None:
        """A reserved GPU is lent while its owner is away, and the owner gets it back."""
        self._pods.clear()
        owner, the_l4 = self._sandbox.namespace("vision"), {MODEL: "L4"}
        spec = {"namespaces": [owner.name], "count": 1, "selector": {"model": "L4"}, "lend": True}
        header = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "lab"}}
        self._sandbox.kube.create(RESERVATIONS, header | {"spec": spec})
        path = f"{RESERVATIONS}/lab"
        status = wait_for("its status", lambda: self._sandbox.kube.get(path).get("status"))
        self._report(f"reservation lab keeps {status['devices'][0]} for namespace {owner.name}")
        self._pods.create(pod("guest", gpus=1, annotations=the_l4 | {keys.BORROW: "true"}))
        self._report_devices("guest")
        self._report(f"guest is told: {self._event('Borrowing')}")
        owner.create(pod("train", gpus=1, annotations=the_l4))
        self._report(f"train, of namespace {owner.name}, asks for an L4")
        self._report(f"guest is told: {self._event('Preempted')}")
        self._report_devices("train", owner)

    def reclaim(self) -> None:
        """An idle notebook gets notice, and gives way to a job that waits."""
        limits = {keys.RECLAIM: "evict", keys.RECLAIM_UNUSED_AFTER: "4s"}
        hub, here = self._sandbox.namespace("hub", limits), {keys.HOSTNAME_LABEL: FOUR.name}
        self._report(f"namespace hub has the label {keys.RECLAIM_UNUSED_AFTER}=4s")
        hub.create(pod("idle", gpus=1, annotations={USE_ANNOTATION: "0"}, nodeSelector=here))
        self._report_devices("idle", hub)
        self._pods.create(pod("big", gpus=4, nodeSelector=here))
        self._report(f"big asks for all 4 GPUs of {FOUR.name}")
        self._report(f"idle is told: {self._event('ReclaimNotice', hub)}")
        self._report(f"idle is told: {self._event('Preempted', hub)}")
        self._report(f"big runs on {self._pods.wait_until_running('big')}")

    def prepare_for_visitors(self) -> None:
        sandbox = self._sandbox
        self._pods.clear()
        sandbox.kubelets.outside_use[ONE.uuids[3]] = 70
        self._pods.create(pod("notebook", pin=TWO.uuids[3], annotations={USE_ANNOTATION: "3"}))
        self._pods.create(pod("embed", gpus=1, resource=f"{keys.MIG_RESOURCE}2g.20gb"))
        self._say(
            f"\nThe sandbox stays up until Ctrl-C. Dashboard: http://{sandbox.release.service('dashboard')}\n"
            f"  export KUBECONFIG={sandbox.plane.kubeconfig}\n"
            f"  export PATH={sandbox.programs}:{Path(sys.executable).parent}:$PATH\n"
            f"  kubectl apply -f {files('deploy') / 'examples'}\n"
            "  gpupin jobs"
        )

    def _add(self, machine: Machine) -> None:
        self._sandbox.add(machine)

        def is_ready() -> bool:
            node = self._node(machine.name)
            return node.has_inventory and node.relay is not None

        wait_for(f"the agent and the relay of {machine.name}", is_ready)

    def _node(self, name: str) -> Node:
        return msgspec.convert(self._sandbox.kube.get(f"{NODES}/{name}"), WireNode).to_model()

    def _refused(self, manifest: Json) -> None:
        name = manifest["metadata"]["name"]
        try:
            self._pods.create(manifest)
        except ApiError as error:
            self._report(f"{name}: {str(error).rpartition('denied the request: ')[2]}")
        else:
            raise GpupinError(f"pod {name} should have been refused")

    def _report_running(self, names: list[str]) -> list[str]:
        running = {name: node for name, node in self._pods.running().items() if name in names}
        for node in sorted(set(running.values())):
            here = [name for name in running if running[name] == node]
            self._report(f"{len(here)} run on {node}: {', '.join(here)}")
        return list(running)

    def _event(self, reason: str, namespace: Namespace | None = None) -> str:
        path = f"/api/v1/namespaces/{(namespace or self._pods).name}/events"
        query = {"fieldSelector": f"reason={reason}"}
        events = wait_for(f"Event {reason}", lambda: self._sandbox.kube.items(path, query))
        return str(events[0]["message"])

    def _report_devices(self, name: str, namespace: Namespace | None = None) -> None:
        """As the node's relay reports them."""
        pods = namespace or self._pods
        node, uid = pods.wait_until_running(name), pods.get(name)["metadata"]["uid"]

        def devices() -> list[str]:
            found = self._node(node)
            reported = found.relay.devices if found.relay else ()
            held = (found.devices[d.uuid] for d in reported if uid in d.holders + d.pinned_by)
            return [f"{device.uuid} ({device.model})" for device in held]

        self._report(f"{name} runs on {node}, with {', '.join(wait_for('its GPUs', devices))}")

    def _report(self, text: str) -> None:
        self._say(textwrap.TextWrapper(100, " " * 3, " " * 5, break_on_hyphens=False).fill(text))
