"""The leading extender keeps the line, and asks the API server where a pod in it could run."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gpupin.background import paced
from gpupin.clock import Clock
from gpupin.errors import GpupinError
from gpupin.logs import Changes, Condition, about
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats.period import MINUTE
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.line import LineReview
from gpupin.model.waiting.outlook import Outlook
from gpupin.sources.kube.client import Kube
from scheduler_ext.evict.checks import Checks

log = logging.getLogger(__name__)

MAX_CHECKS_PER_REVIEW = 20  # the next review goes on with the others
RECHECK_SECONDS = 5 * MINUTE


class _Check(NamedTuple):
    at: float
    has_passed: bool


class LineKeeper(Collector):
    def __init__(self, kube: Kube, ledger: Ledger, clock: Clock) -> None:
        self._kube, self._ledger, self._clock = kube, ledger, clock
        self._review = LineReview(ledger, paced)
        self._checks: dict[tuple[str, str], _Check] = {}  # by pod and node
        self._checks_left = 0
        self._changes = Changes(log)

    def run(self) -> None:
        ledger = self._ledger
        self._checks = {key: c for key, c in self._checks.items() if ledger.waiting_pod(key[0])}
        self._checks_left = MAX_CHECKS_PER_REVIEW
        self._review.run(self._clock.time(), self._can_run)
        held = ((node, ledger.pod(turn.pod)) for node, turn in ledger.line().by_node.items())
        self._changes.update({(node, pod.uid): _held(node, pod) for node, pod in held if pod})

    def collect(self) -> Iterator[GaugeMetricFamily]:
        line, now = self._ledger.line(), self._clock.time()
        yield GaugeMetricFamily("gpupin_line_pods", "Large pods in the line", len(line.turns))
        text = "How long the pod that this node is held for has had a hold"
        held = GaugeMetricFamily("gpupin_line_held_seconds", text, labels=["node"])
        for node, turn in line.by_node.items():
            held.add_metric([node], turn.seconds_held(now))
        yield held

    def _can_run(self, pod: Pod, outlook: Outlook) -> bool:
        """Without an answer, a hold stays where it is."""
        key, now = (pod.uid, outlook.node), self._clock.time()
        last = self._checks.get(key)
        # A node that has failed is checked again only by a review that has calls to spare.
        spared = MAX_CHECKS_PER_REVIEW // 2 if last and not last.has_passed else 0
        if (last is None or now - last.at > RECHECK_SECONDS) and self._checks_left > spared:
            self._checks_left -= 1
            try:
                last = self._checks[key] = _Check(now, self._passes(pod, outlook.node))
            except GpupinError as error:
                log.warning("cannot tell whether %s could run on %s: %s", pod.ref, key[1], error)
        return last.has_passed if last else self._ledger.line().node_of(pod.uid) == outlook.node

    def _passes(self, pod: Pod, node: str) -> bool:
        """With the node's GPU pods gone. The others may stay for ever."""
        checks = Checks(self._kube, self._ledger, pod, ())
        gone = {other.uid for other in self._ledger.pods_on(node)}
        return not (checks.why_barred(node) or checks.obstacle(node, gone, ()))


def _held(node: str, pod: Pod) -> Condition:
    began, ended = (f"node {node} is {word}held for {pod.ref}" for word in ("", "no longer "))
    return Condition(began, ended, about(pod.ref, node))
