"""Pods and nodes come and go for ten minutes, while processes are killed, schedulers are frozen
and replies are lost. Memory must stay flat, and no GPU be booked twice."""

import contextlib
import itertools
import json
import random
import signal
import socket
import threading
import time
from collections import deque

from benchmarks import fleet
from benchmarks.figures import memory_mb
from gpupin.errors import ApiError
from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.nodes import NODES
from sandbox.cluster import Sandbox
from sandbox.hardware import A100, Machine
from sandbox.pods import pod
from sandbox.processes import wait_for
from sandbox.proxy import Proxy
from sandbox.runtime import LocalPod

NODE_COUNT, LIVE_PODS, PODS_PER_SECOND, SAMPLES = 30, 120, 10, 10
FREEZE_SECONDS = 6  # longer than the sandbox's scheduler lease, and than a Binding's time-out
LOSS_RATE = 0.01


class LossyNetwork(Proxy):
    """Now and then breaks a connection in place of a reply, so a write's outcome is unknown."""

    def __init__(self, port: int) -> None:
        self.lost, self._dice = 0, random.Random(0)
        super().__init__(("127.0.0.1", 0), lambda: [("127.0.0.1", port)])

    def relay(self, source: socket.socket, target: socket.socket, *, is_reply: bool) -> None:
        while data := source.recv(2**16):
            if is_reply and self._dice.random() < LOSS_RATE:
                self.lost += 1
                return
            target.sendall(data)

    def put_before_extender_of(self, local: LocalPod) -> None:
        """Its scheduler shares the kubeconfig, which is changed only until the extender is up."""
        file, extender = local.directory / "kubeconfig", local.processes["extender"]
        direct, pid = file.read_text(), extender.pid
        rewired = json.loads(direct)
        rewired["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{self.port}"
        file.write_text(json.dumps(rewired))
        extender.signal_all(signal.SIGKILL)
        wait_for("the extender to restart", lambda: extender.pid != pid and local.ready)
        file.write_text(direct)


def run(runs: int, tiny: bool) -> None:
    churn(3 if tiny else 600)


def churn(seconds: int) -> None:
    dice = random.Random(0)
    fresh = (Machine(f"node-{number}").add(A100, 8) for number in itertools.count())
    with Sandbox() as sandbox, contextlib.ExitStack() as stack:
        kubelets, machines, live = sandbox.kubelets, deque[Machine](), deque[str]()

        def add_node() -> None:
            machines.append(machine := next(fresh))
            kubelets.machines[machine.name] = machine
            sandbox.kube.create(NODES, fleet.labelled_node(machine))

        for _ in range(NODE_COUNT):
            add_node()
        sandbox.release.install(
            fleet.LEAN | {"webhook": {"replicas": 2}, "scheduler": {"replicas": 2}}
        )
        namespace = sandbox.namespace("churn")
        schedulers, network = sandbox.release.pods("scheduler"), LossyNetwork(sandbox.plane.port)
        stack.callback(network.stop)
        for local in schedulers:
            network.put_before_extender_of(local)
        scheduler, to_freeze = schedulers[0].processes, itertools.cycle(schedulers)
        watched, restarted = (
            local.processes["webhook"] for local in sandbox.release.pods("webhook")
        )
        victims = itertools.cycle([restarted, scheduler["kube-scheduler"]])
        memory: list[tuple[float, float]] = []
        started, ran = time.monotonic(), set[str]()
        created = kills = freezes = 0

        # The extender is killed only after the last sample, since a restart would hide a leak.
        for step in range(seconds * PODS_PER_SECOND * 11 // 10):
            time.sleep(max(0, started + step / PODS_PER_SECOND - time.monotonic()))
            with contextlib.suppress(ApiError):  # a webhook was killed under it
                live.append(
                    namespace.create(_any_pod(f"p{step}", dice, machines))["metadata"]["name"]
                )
                created += 1
            if len(live) > LIVE_PODS:
                sandbox.kube.delete(f"{namespace.path}/{live.popleft()}")
            ran.update(kubelets.workloads.copy())
            if step % 100 == 99:
                gone = machines.popleft()
                sandbox.remove(gone)
                fleet.delete_all(
                    sandbox, f"{namespace.path}?fieldSelector=spec.nodeName={gone.name}"
                )
                add_node()
                kubelets.outside_use = {dice.choice(m.uuids): 80 for m in dice.sample(machines, 10)}
            if len(memory) < SAMPLES and (step + 1) % (seconds * PODS_PER_SECOND // SAMPLES) == 0:
                memory.append((memory_mb(scheduler["extender"].pid), memory_mb(watched.pid)))
            if step % 200 == 150:
                victim = scheduler["extender"] if len(memory) == SAMPLES else next(victims)
                victim.signal_all(signal.SIGKILL)
                kills += 1
            if step % 200 == 20:
                stack.callback(_freeze(next(to_freeze)).join)
                freezes += 1

        print(f"\nChurn: {created:,} pods created, {len(ran):,} ran, {kills} processes killed")
        print(f"scheduler pods frozen: {freezes}; replies lost: {network.lost}")
        for name, series in zip(("extender", "webhook"), zip(*memory, strict=True), strict=True):
            print(f"{name} memory in MB: {', '.join(f'{mb:.1f}' for mb in series)}")
        print(f"devices booked twice: {len(kubelets.double_booked)}")
        if kubelets.double_booked:
            raise SystemExit("\n".join(kubelets.double_booked))


def _freeze(local: LocalPod) -> threading.Thread:
    def stall() -> None:
        with fleet.frozen(*local.processes.values()):
            time.sleep(FREEZE_SECONDS)

    thread = threading.Thread(target=stall)
    thread.start()
    return thread


def _any_pod(name: str, dice: random.Random, machines: deque[Machine]) -> Json:
    if dice.random() < 0.7:
        return pod(name, gpus=dice.choice([1, 1, 2, 4]))
    # Few devices, so that pins meet each other, on nodes that ordinary pods use too.
    uuid = dice.choice(machines[dice.randrange(0, len(machines), 3)].uuids[:2])
    return pod(name, pin=uuid, annotations={keys.SHARE: dice.choice(["true", "false"])})
