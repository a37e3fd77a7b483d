"""Pods, nodes and restarts for ten minutes: memory must stay flat, and no GPU be booked twice."""

import contextlib
import itertools
import random
import signal
import time
from collections import deque

from benchmarks import fleet
from benchmarks.figures import memory_mb
from gpupin.errors import ApiError
from gpupin.model import keys
from gpupin.sources.kube import Json
from gpupin.sources.nodes import NODES
from sandbox.cluster import Sandbox
from sandbox.hardware import A100, Machine
from sandbox.pods import pod

NODE_COUNT, LIVE_PODS, PODS_PER_SECOND, SAMPLES = 30, 120, 10, 10


def run(runs: int, tiny: bool) -> None:
    seconds, dice = 3 if tiny else 600, random.Random(0)
    fresh = (Machine(f"node-{number}").add(A100, 8) for number in itertools.count())
    with Sandbox() as sandbox:
        kubelets, machines, live = sandbox.kubelets, deque[Machine](), deque[str]()

        def add_node() -> None:
            machines.append(machine := next(fresh))
            kubelets.machines[machine.name] = machine
            sandbox.kube.create(NODES, fleet.labelled_node(machine))

        for _ in range(NODE_COUNT):
            add_node()
        sandbox.release.install(fleet.LEAN | {"webhook": {"replicas": 2}})
        namespace = sandbox.namespace("churn")
        scheduler = sandbox.release.pods("scheduler")[0].processes
        watched, restarted = (
            local.processes["webhook"] for local in sandbox.release.pods("webhook")
        )
        victims = itertools.cycle([restarted, scheduler["kube-scheduler"]])
        memory: list[tuple[float, float]] = []
        started, created, ran, kills = time.monotonic(), 0, set[str](), 0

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
                kubelets.foreign = {dice.choice(m.uuids): 80 for m in dice.sample(machines, 10)}
            if len(memory) < SAMPLES and (step + 1) % (seconds * PODS_PER_SECOND // SAMPLES) == 0:
                memory.append((memory_mb(scheduler["extender"].pid), memory_mb(watched.pid)))
            if step % 200 == 150:
                victim = scheduler["extender"] if len(memory) == SAMPLES else next(victims)
                victim.signal_all(signal.SIGKILL)
                kills += 1

        print(f"\nChurn: {created:,} pods created, {len(ran):,} ran, {kills} processes killed")
        for name, series in zip(("extender", "webhook"), zip(*memory, strict=True), strict=True):
            print(f"{name} memory in MB: {', '.join(f'{mb:.1f}' for mb in series)}")
        print(f"devices booked twice: {len(kubelets.double_booked)}")
        if kubelets.double_booked:
            raise SystemExit("\n".join(kubelets.double_booked))


def _any_pod(name: str, dice: random.Random, machines: deque[Machine]) -> Json:
    if dice.random() < 0.7:
        return pod(name, gpus=dice.choice([1, 1, 2, 4]))
    # Few devices, so that pins meet each other, on nodes that counts use too.
    uuid = dice.choice(machines[dice.randrange(0, len(machines), 3)].uuids[:2])
    return pod(name, pin=uuid, annotations={keys.SHARE: dice.choice(["true", "false"])})
