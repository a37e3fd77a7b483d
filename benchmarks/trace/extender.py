"""gpupin as a policy: its own ledger, `allocate` and ranking, on nodes with a relay."""

from collections.abc import Sequence

import msgspec

from benchmarks import fleet
from benchmarks.trace.baselines import Policy, most_allocated
from benchmarks.trace.data import Host, Job
from gpupin.model.allocate.booking import book
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.requests import demand_for
from gpupin.model.cluster.selector_annotations import MODEL, read_selector
from gpupin.model.formats import keys
from gpupin.model.state.ledger import Ledger
from gpupin.settings import LedgerSettings, PlacementSettings
from gpupin.sources.objects.nodes import WireNode
from sandbox.hardware import Card, Machine
from scheduler_ext.filter.placement import Placement

SHORTLIST = 8  # as in the chart


class Gpupin(Policy):
    def __init__(self, hosts: Sequence[Host], workload: Sequence[Job]) -> None:
        self._ledger = Ledger(LedgerSettings())
        self._placement = Placement(self._ledger, PlacementSettings(shortlist=SHORTLIST))
        for host in hosts:
            machine = Machine(host.name).add(Card(host.model, 16384), host.gpus + host.outside_use)
            node = fleet.node_with_relay(machine, outside_use=machine.uuids[host.gpus :])
            self._ledger.directory.put_node(msgspec.convert(node, WireNode).to_model())

    def place(self, number: int, job: Job, hosts: Sequence[Host]) -> Host | None:
        selector = read_selector({MODEL: ",".join(job.models)} if job.models else {})
        demand = demand_for(keys.GPU_RESOURCE, job.gpus, selector)
        pod = Pod(str(number), "trace", str(number), demand, containers=("main",))
        by_name = {host.name: host for host in hosts}
        best = [by_name[name] for name in self._placement.filter(pod, list(by_name), 0).passed]
        if not best:
            return None
        host = most_allocated(job, best)
        if book(self._ledger, pod, host.name, 0):
            return None
        booked = self._ledger.placed_pod(pod.uid)
        assert booked is not None
        self._ledger.put_pod(booked)  # as the watch shows it
        fleet.report_holders(self._ledger, host.name)
        return host

    def end(self, number: int) -> None:
        pod = self._ledger.placed_pod(str(number))
        self._ledger.drop_pod(str(number), 0)
        if pod and pod.node:
            fleet.report_holders(self._ledger, pod.node)
