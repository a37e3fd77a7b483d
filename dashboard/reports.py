"""The reports that name pods, in parts that readers can share."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from dashboard.sharing import SharedRows
from gpupin.background import paced
from gpupin.explain.cluster import Cluster
from gpupin.explain.waiting import AllAnswers, waiting_pods, waiting_row
from gpupin.model.cluster.pods import Pod
from gpupin.model.reports.gpus import gpu_rows_on
from gpupin.model.reports.jobs import gpu_pods, job_rows
from gpupin.model.reports.outside_use import outside_use_rows
from gpupin.model.reports.reservations import reservation_rows
from gpupin.model.reports.view import View


def gpus(view: View) -> SharedRows[Any]:
    return SharedRows(view, view.states(), gpu_rows_on)


def jobs(view: View) -> SharedRows[Any]:
    def parts() -> Iterator[list[Pod]]:
        by_node = defaultdict(list)
        for pod in gpu_pods(view):
            by_node[pod.node is None, pod.node or pod.uid].append(pod)
        return (by_node[key] for key in sorted(by_node))

    return SharedRows(view, parts(), job_rows)


def waiting(view: View, cluster: Cluster) -> SharedRows[Any]:
    answers = AllAnswers(view, cluster, paced)
    return SharedRows(view, waiting_pods(view), lambda seen, pod: [waiting_row(seen, answers, pod)])


def outside_use(view: View) -> SharedRows[Any]:
    states = (state for state in view.states() if state.outside_use)
    return SharedRows(view, states, lambda seen, state: outside_use_rows(seen, [state]))


def reservations(view: View) -> SharedRows[Any]:
    return SharedRows(view, [None], lambda seen, _: reservation_rows(seen))
