"""The metrics of who holds which GPU and what they waste, from which usage is added up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import cast

from prometheus_client.core import GaugeMetricFamily, Sample
from prometheus_client.registry import Collector

from gpupin.background import paced
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats.period import HOUR
from gpupin.model.reports.jobs import job_rows
from gpupin.model.reports.view import View
from gpupin.model.usage.billing import BillItem, bill_for, reservation_use, whole_gpus
from gpupin.settings import IdleSettings
from gpupin.skipped import skipping
from gpupin.sources.feed import Feed
from gpupin.sources.prometheus import usage
from gpupin.sources.prometheus.waste import WasteReader


class Metering(Collector):
    def __init__(self, feed: Feed, reader: WasteReader) -> None:
        self._feed, self._reader = feed, reader

    def collect(self) -> Iterator[GaugeMetricFamily]:
        # An extender that has lost the API server says nothing, and leaves that to the other.
        if not (self._feed.loading() or self._feed.is_behind()):
            yield from families(self._reader.view())


def start_metering(feed: Feed, idle: IdleSettings, refresh_seconds: float) -> Metering:
    reader = WasteReader(feed.ledger, feed.telemetry.dcgm, idle)
    reader.follow(feed.loading, refresh_seconds)
    return Metering(feed, reader)


def families(view: View) -> Iterator[GaugeMetricFamily]:
    gpus, found = 0, list[BillItem]()
    on_idle_devices: dict[str, Pod] = {}
    reserved: dict[tuple[str, str], float] = defaultdict(float)
    for name in paced(view.ledger.node_names()):
        with skipping("nodes", name):
            if state := view.ledger.state(name):
                gpus += whole_gpus(state)
                here = list(bill_for(state, view.readings(name)))
                found += here
                for reservation, use, amount in reservation_use(state, here):
                    reserved[reservation, use] += amount
                idle = (d for d in state.devices.values() if d.device.series in view.since.idle)
                on_idle_devices |= {pod.uid: pod for each in idle for pod in each.holders}

    yield GaugeMetricFamily(usage.GPUS, "Whole GPUs in the cluster", value=gpus)
    held = ((each, each.gpus) for each in found if each.namespace)
    yield _by_device(usage.HELD, "GPUs that a namespace's pods hold", held)
    foreign = ((each, each.gpus) for each in found if not each.namespace)
    yield _by_device(usage.FOREIGN, "GPUs in outside use", foreign)
    used = ((each, each.used) for each in found if each.used is not None)
    yield _by_device(usage.USED, "The part of those two that is used", used)
    unmeasured = ((each, each.gpus) for each in found if each.used is None)
    yield _by_device(usage.UNMEASURED, "The part of those two that has no reading", unmeasured)
    borrowed = ((each, each.borrowed) for each in found if each.borrowed)
    yield _by_device(usage.BORROWED, "The part of the held GPUs that is borrowed", borrowed)
    text = "GPUs in an Active reservation, by who holds them"
    by_use = GaugeMetricFamily(usage.RESERVED, text, labels=["reservation", "use"])
    for labels, amount in reserved.items():
        by_use.add_metric(labels, round(amount, 6))
    yield by_use
    yield from _of_idle_jobs(view, on_idle_devices.values())


def _by_device(name: str, text: str, values: Iterable[tuple[BillItem, float]]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, text)
    samples = (Sample(name, _labels(item), round(value, 6)) for item, value in values)
    family.samples = cast(list[Sample], samples)  # made while they are sent: there can be 40,000
    return family


def _labels(item: BillItem) -> dict[str, str]:
    owner = {"namespace": item.namespace} if item.namespace else {"foreign": "true"}
    owner |= {"user": item.user} if item.user else {}
    return {"uuid": item.uuid or "", "node": item.node, "model": item.model or "", **owner}


def _of_idle_jobs(view: View, pods: Iterable[Pod]) -> Iterator[GaugeMetricFamily]:
    jobs: Counter[str] = Counter()
    wasted: dict[str, float] = defaultdict(float)
    for row in paced(job_rows(view, pods)):
        if row.namespace and row.wasted_gpu_hours is not None:
            jobs[row.namespace] += 1
            wasted[row.namespace] += row.wasted_gpu_hours * HOUR
    for name, text, values in (
        ("gpupin_idle_jobs", "Pods that hardly use their GPUs", jobs),
        ("gpupin_idle_wasted_gpu_seconds", "What those have wasted since they turned idle", wasted),
    ):
        family = GaugeMetricFamily(name, text, labels=["namespace"])
        for namespace, value in values.items():
            family.add_metric([namespace], value)
        yield family
