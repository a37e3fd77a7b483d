"""Clusters to look at. To serve one until Ctrl-C: python -m tests.page.scenes [NODES]"""

import sys
import threading
import time

import msgspec
from msgspec.structs import replace

from gpupin.model.cluster.reservations import Reservation
from gpupin.model.cluster.suspects import Suspect
from gpupin.model.formats.period import timestamp
from gpupin.model.formats.processes import Process
from gpupin.model.formats.reservation import Spec
from gpupin.model.formats.signals import Signals, Xid
from gpupin.model.reports.queues import QueueRow, Quota
from gpupin.model.reports.usage import UsageReport, usage_row
from gpupin.model.reservations.review import review
from gpupin.model.usage.waste import WastedSince
from sandbox.hardware import A100, H100, L4, Machine
from tests.builders import GPU, with_relay
from tests.page.site import Site

H100S = Machine("gpu-1").add(H100, 8, nvlink=True)
SICKLY = Machine("gpu-2").add(H100, 8, nvlink=True)
PINNED = Machine("gpu-3").add(A100, 4)
SPLIT = Machine("gpu-4").add(A100, 2).add(A100, slices=["1g.5gb", "1g.5gb", "3g.20gb"])
SLICED = Machine("gpu-5", replicas=4).add(L4, 2)
CORDONED = Machine("gpu-20").add(A100, 4)
TAINTED = Machine("gpu-21").add(L4, 4)
SICKLY.gpus[7] = replace(SICKLY.gpus[7], health=Signals(xids=(Xid(48, int(time.time()) - 900),)))

LONG_QUEUE = "research-vision-foundation-models-production"
LONG_POD = "speech/" + "whisper-large-v3-finetune-" * 4 + "0"


def lab(site, long_names=False):
    """Some of everything."""
    world = site.world
    for machine in (H100S, PINNED, SPLIT, SLICED):
        world.add(machine)
    world.add(SICKLY, **with_relay(SICKLY, "exact"))
    world.add(CORDONED, unschedulable=True)
    world.add(TAINTED, taints=[{"key": "team", "value": "robots", "effect": "NoSchedule"}])

    trainer = LONG_POD if long_names else "speech/train-0"
    site.run(trainer, "gpu-1", gpus=6)
    site.run("vision/notebook", "gpu-3", pin=PINNED.uuids[0])
    site.run("vision/render", "gpu-3", pin=",".join(PINNED.uuids[1:3]))
    site.run("vision/embed", "gpu-4", gpus=1, resource="nvidia.com/mig-3g.20gb")
    site.run("speech/demo", "gpu-5", gpus=1)
    site.read("gpu-1", dict.fromkeys(range(6), (96, trainer)))
    site.read("gpu-2", {0: (80, None)})
    site.read("gpu-3", {0: (0, None), 1: (95, None), 2: (1, None)})
    site.read("gpu-4", {4: (58, "vision/embed")})
    site.read("gpu-5", {0: (64, "speech/demo")})
    for name in ("gpu-20", "gpu-21"):
        site.read(name)

    site.state.processes = {SICKLY.uuids[0]: [Process(4242, "blender", "root")]}
    site.state.waste.since = WastedSince(
        idle={PINNED.uuids[0]: time.time() - 5 * 3600},
        outside_use={SICKLY.uuids[0]: time.time() - 2.5 * 3600},
    )
    debugger = replace(world.pod("debug", namespace="speech"), node="gpu-2")
    world.ledger.put_suspect(Suspect(debugger, "all"))

    site.pend("vision/large", 200, gpus=8)
    site.pend("vision/second", 7, pin=PINNED.uuids[0])
    site.pend("speech/sweep", 3, gpus=2, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    site.state.queues_note = None
    site.state.queues = [
        _queue("speech", Quota(quota=12, used=14, borrowed=2), None),
        _queue(LONG_QUEUE if long_names else "vision", Quota(quota=1000), "its stopPolicy is Hold"),
    ]
    rows = [
        usage_row(980, 910, 0, foreign=False, namespace="speech", user=None, model=H100.model),
        usage_row(420, 200, 0, foreign=False, namespace="vision", user="ada", model=A100.model),
        usage_row(200, 40, 0, foreign=False, namespace="vision", user="grace", model=H100.model),
        usage_row(31, 25, 0, foreign=True, namespace=None, user=None, model=H100.model),
    ]
    site.state.usage = UsageReport(
        by="namespace,user,model", since=0, until=1, step_seconds=60, usage=rows, gaps=[], notes=[]
    )


def reserve(site):
    """Some of each kind, on the nodes of `lab`."""
    day, now, ledger = 24 * 3600, time.time(), site.world.ledger
    weekly = {"schedule": "0 9 * * TUE,THU", "duration": "3h"}
    week = {"start": timestamp(now + 3 * day), "end": timestamp(now + 10 * day)}
    specs = {
        "own-cards": {"namespaces": ["vision"], "devices": SICKLY.uuids[1:5], "lend": True},
        "class": {"namespaces": ["students"], "count": 4, "repeat": weekly, "reason": "<b>CS 101"},
        "deadline": {"namespaces": ["speech"], "count": 16, "selector": {"model": "H100"}} | week,
    }
    found = [Reservation(name, msgspec.convert(spec, Spec)) for name, spec in specs.items()]
    statuses = review(ledger, found, now)
    for each in found:
        ledger.directory.put_reservation(each.name, replace(each, status=statuses[each.name]))


def fleet(site, nodes):
    """Nodes of eight GPUs with three jobs each, and a waiting pod for every fifth."""
    for number in range(nodes):
        name = f"gpu-{number}"
        site.world.add(Machine(name).add((H100, A100)[number % 2], 8, nvlink=True))
        jobs = [f"team-{number % 40}/job-{number}-{at}" for at in range(3)]
        for job in jobs:
            site.run(job, name, gpus=2)
        site.read(name, {at: (0 if at < 2 else 90, jobs[at // 2]) for at in range(6)})
        if number % 5 == 0:
            site.pend(f"team-0/waits-{number}", number, gpus=3 + number % 6)


def _queue(name, quota, stopped):
    counts = {"admitted": 2, "pending": 3, "reserving": 2}
    return QueueRow(
        name=name,
        cohort="research",
        strategy="BestEffortFIFO",
        resources={GPU: quota},
        stopped=stopped,
        **counts,
    )


if __name__ == "__main__":
    with Site(public_names=True) as running:
        fleet(running, int(sys.argv[1])) if sys.argv[1:] else lab(running)
        reserve(running)
        print(running.url)
        threading.Event().wait()
