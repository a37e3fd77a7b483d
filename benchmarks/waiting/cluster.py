"""gpupin's own ledger, filter and line, on nodes with a relay, with a loop as the scheduler."""

import math

import msgspec
from msgspec.structs import replace

from benchmarks import fleet
from benchmarks.waiting.workload import GPUS_PER_NODE, NODES, Job
from gpupin.model.allocate.booking import book
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.requests import demand_for
from gpupin.model.formats import keys
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.line import LineReview
from gpupin.settings import LedgerSettings, PlacementSettings
from gpupin.sources.objects.nodes import WireNode
from scheduler_ext.filter.placement import Placement


class Cluster:
    def __init__(self, settings: LedgerSettings, deadline_factor: float | None = None) -> None:
        self.ledger, self._deadline_factor = Ledger(settings), deadline_factor
        self._placement = Placement(self.ledger, PlacementSettings(shortlist=1))
        self._line = LineReview(self.ledger)
        self.waiting: dict[str, tuple[Job, Pod]] = {}  # the oldest first
        self.free: dict[str, int] = {}
        for machine in fleet.machines(NODES):
            node = msgspec.convert(fleet.node_with_relay(machine), WireNode).to_model()
            self.ledger.directory.put_node(node)
            self.free[machine.name] = GPUS_PER_NODE

    def add(self, job: Job) -> None:
        pod = Pod(
            job.name,
            job.namespace,
            job.name,
            demand_for(keys.GPU_RESOURCE, job.gpus),
            created_at=job.arrives,
            unschedulable=True,
            containers=("main",),
            runs_at_most=self._deadline_factor and self._deadline_factor * job.seconds,
        )
        self.ledger.put_pod(pod)
        self.waiting[job.name] = job, pod

    def end(self, job: Job, now: float) -> None:
        pod = self.ledger.placed_pod(job.name)
        assert pod is not None
        assert pod.node is not None
        self.ledger.drop_pod(job.name, now)
        self.free[pod.node] += job.gpus
        fleet.report_holders(self.ledger, pod.node)

    def schedule(self, now: float) -> list[Job]:
        """As in a real cluster, the scheduler is quicker than the line's next review."""
        started = self._try_all(now)
        if self.ledger.settings.line_after_seconds:
            before = self.ledger.line()
            self._line.run(now, can_run=lambda pod, outlook: True)
            started += self._try_all(now) if self.ledger.line().nodes_that_differ(before) else ()
        return started

    def start(self, name: str, nodes: list[str], now: float) -> bool:
        job, pod = self.waiting[name]
        if not (passed := self._placement.filter(pod, nodes, now).passed):
            return False
        node = passed[0]
        refusal, booked = book(self.ledger, pod, node, now), self.ledger.placed_pod(name)
        assert booked is not None, refusal
        self.ledger.put_pod(replace(booked, running_since=now))  # as the watch shows it
        fleet.report_holders(self.ledger, node)
        self.free[node] -= job.gpus
        del self.waiting[name]
        return True

    def _try_all(self, now: float) -> list[Job]:
        started, most_free = [], max(self.free.values())
        shortest_refused: dict[int, float] = {}  # a later pod needs a hold or a nearer deadline
        for name, (job, pod) in list(self.waiting.items()):
            runs_at_most = pod.runs_at_most or 1e18
            has_chance = runs_at_most < shortest_refused.get(job.gpus, math.inf)
            if job.gpus <= most_free and (has_chance or self.ledger.line().node_of(name)):
                if self.start(name, [n for n, free in self.free.items() if free >= job.gpus], now):
                    started.append(job)
                    most_free = max(self.free.values())
                elif has_chance:
                    shortest_refused[job.gpus] = runs_at_most
        return started
