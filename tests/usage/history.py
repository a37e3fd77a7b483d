"""A known past for the real Prometheus. It comes in one scrape, whose samples carry their times."""

import time
from contextlib import ExitStack, contextmanager

from gpupin.model.cluster.readings import Reading
from gpupin.model.formats import keys
from gpupin.model.formats.period import HOUR, MINUTE
from gpupin.model.reports.view import View
from sandbox.hardware import H100, L4, Machine
from sandbox.programs import programs
from sandbox.telemetry import Exporter, Prometheus
from scheduler_ext.metrics.metering import families
from tests.builders import World, gpus

END = time.time() // HOUR * HOUR
START = END - 6 * HOUR
A, B = gpus("a"), Machine("b").add(L4, 4)
MIG = Machine("mig").add(H100, slices=["3g.40gb", "1g.10gb"])


def hour(number):
    return START + number * HOUR


def measure(world, machine, percents):
    """A reading of each device, with this use by position. A used device holds memory too."""
    readings = {}
    for position, uuid in enumerate(machine.uuids):
        device = world.ledger.state(machine.name).devices[uuid].device
        percent = percents.get(position, 0)
        readings[device.series] = Reading(
            device.parent or uuid, device.gpu_instance, world.now, 5 + 400 * percent, percent
        )
    world.ledger.observe(machine.name, readings, world.now)


class History:
    def __init__(self):
        self._lines = []

    def add(self, name, value, since, until, every=30, **labels):
        """Samples after `since`, up to `until`."""
        pairs = ",".join(f'{label}="{text}"' for label, text in labels.items())
        for at in range(int(since) + every, int(until) + 1, every):
            self._lines.append((at, f"{name}{{{pairs}}} {value} {at * 1000}\n"))

    def add_scrapes(self, view, since, until, every=30, relabel=dict, **target):
        """What an extender with this view exports."""
        for family in families(view):
            for name, labels, value, *_ in family.samples:
                self.add(name, value, since, until, every, **relabel(labels), **target)

    def add_load(self, uuid, percent, memory_percent, since, until, **labels):
        """What dcgm-exporter exports. Under MIG, that has no GPU_UTIL."""
        used = max(5, 400 * memory_percent)
        values = {"DEV_FB_USED": used, "DEV_FB_FREE": 40_000 - used}
        values["PROF_GR_ENGINE_ACTIVE"] = percent / 100
        values |= {} if "GPU_I_ID" in labels else {"DEV_GPU_UTIL": percent}
        for name, value in values.items():
            self.add(f"DCGM_FI_{name}", value, since, until, UUID=uuid, **labels)

    def page(self):
        """The oldest first, since Prometheus takes nothing much older than its first sample."""
        return "".join(line for _, line in sorted(self._lines))


def _scenes():
    """Three views of one cluster, and one of it with nothing held."""
    first, second, third, empty = (World(A, B, MIG, user_label=("who",)) for _ in range(4))
    first.run("pin", "a", pin=A.uuids[0], namespace="vision", labels={"who": "ada"})
    first.run("unlocated", "b", gpus=2, namespace="speech", annotations={"who": "grace"})
    measure(first, A, {0: 50})

    second.run("next-pin", "a", pin=A.uuids[0], namespace="speech")
    measure(second, A, {0: 100})

    for namespace in ("vision", "007"):
        shared = {keys.SHARE: "true"}
        third.run(namespace, "a", pin=A.uuids[2], namespace=namespace, annotations=shared)
    third.run("slice", "mig", pin=MIG.uuids[0], namespace="vision")
    measure(third, A, {1: 80, 2: 20})
    measure(third, MIG, {})
    return [View(world.ledger, world.now) for world in (first, second, third, empty)]


def _add_usage(history, **options):
    """Two extenders; a failover; four minutes with none; an hour with Prometheus down."""
    first, second, third, empty = _scenes()
    history.add_scrapes(first, hour(0), hour(2), instance="leader", **options)
    history.add_scrapes(first, hour(0) - 7, hour(2), instance="standby", **options)
    history.add_scrapes(second, hour(2), hour(3), instance="standby", **options)
    history.add_scrapes(third, hour(3) + 4 * MINUTE, hour(4), instance="restarted", **options)
    history.add_scrapes(empty, hour(5), hour(6), instance="restarted", **options)


def _with_target_namespace(labels):
    """As a scrape without honor_labels stores them."""
    moved = {"exported_namespace": labels["namespace"]} if "namespace" in labels else {}
    return labels | moved | {"namespace": "gpupin"}


def _add_loads(history):
    """By position on A: a squatter, a job that gave up its memory, and two kinds of outside use."""
    squatter, waning, rogue, leaked = A.uuids
    here = {"cluster": "waste"}
    history.add_load(squatter, 90, 95, hour(0), hour(1), **here)
    history.add_load(squatter, 0, 95, hour(1), hour(2), **here)
    history.add_load(squatter, 100, 95, hour(2), hour(2) + 30, **here)  # too short to count
    history.add_load(squatter, 0, 95, hour(2) + 30, hour(4), **here)
    history.add_load(squatter, 0, 95, hour(4) + 30 * MINUTE, END, **here)
    history.add_load(waning, 20, 95, hour(0), hour(5), **here)
    history.add_load(waning, 20, 10, hour(5), END, **here)
    history.add_load(rogue, 0, 0, hour(0), hour(5) + 17 * MINUTE, **here)
    history.add_load(rogue, 70, 50, hour(5) + 17 * MINUTE, END, **here)
    history.add_load(leaked, 70, 50, hour(0), END, **here)
    history.add("gpupin_gpu_held", 1, hour(0), hour(2), uuid=leaked, namespace="vision", **here)
    history.add_load(MIG.gpus[0].uuid, 0, 95, hour(3), END, GPU_I_ID=1, **here)
    history.add_load(MIG.gpus[0].uuid, 99, 95, hour(3), END, GPU_I_ID=2, **here)


def known_history():
    """Several clusters, told apart by the label `cluster`."""
    history, first = History(), _scenes()[0]
    _add_usage(history, cluster="prod")
    _add_usage(history, cluster="relabelled", relabel=_with_target_namespace)
    history.add_scrapes(first, hour(0), hour(2), every=120, cluster="slow")
    for cluster, intervals in (("slowed", (15, 60)), ("hastened", (120, 30))):
        for at, every in enumerate(intervals):
            history.add_scrapes(first, hour(at), hour(at + 1), every=every, cluster=cluster)
    for replica in "01":  # two Prometheus servers behind a Thanos that does not deduplicate
        history.add_scrapes(first, hour(0), hour(2), cluster="twice", replica=replica)
    history.add("gpupin_gpus", 64, hour(0), hour(2), cluster="larger")
    _add_loads(history)

    now = (hour(3) + 4 * MINUTE, hour(4))
    for instance in ("restarted", "other"):
        here = {"cluster": "prod", "instance": instance}
        for kind, free in (("whole", 5), ("shared", 40)):
            labels = {"resource": keys.GPU_RESOURCE, "kind": kind}
            history.add("gpupin_free_devices", free, *now, **labels, **here)
        history.add("gpupin_gpu_health", 1, *now, uuid=A.uuids[3], status="sick", **here)
        history.add("gpupin_gpu_health", 1, *now, uuid=B.uuids[3], status="degraded", **here)
        history.add("gpupin_idle_jobs", 2, *now, namespace="vision", **here)
        history.add("gpupin_idle_wasted_gpu_seconds", 7200, *now, namespace="vision", **here)
    return history


@contextmanager
def prometheus_scraping(render, directory, **configuration):
    """Gives its URL, once it has the first page."""
    with ExitStack() as stack:
        exporter = Exporter(render)
        stack.callback(exporter.stop)
        targets = [{"targets": [exporter.address]}]
        jobs = [{"job_name": "gpupin", "honor_labels": True, "static_configs": targets}]
        prometheus = Prometheus(programs(), directory, {"scrape_configs": jobs, **configuration}, 1)
        stack.callback(prometheus.process.stop)
        prometheus.wait_for_samples()
        yield prometheus.url
