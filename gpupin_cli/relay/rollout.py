"""Follows the chart's `relay.nodeSelector`: does what `relay enable` and `disable` do, by itself.

A node is enabled once, and then marked. So `gpupin relay disable` in an emergency is not undone.
"""

import logging
import time

from flask import Flask
from prometheus_client import CollectorRegistry

from gpupin.background import repeat
from gpupin.clock import Clock
from gpupin.errors import GpupinError
from gpupin.model.formats import keys
from gpupin.settings import RELAY_STEP_SECONDS, RELAYS_AT_ONCE
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.nodes import WireNode
from gpupin.web import base_app
from gpupin_cli.relay.nodes import RelayNodes
from gpupin_cli.relay.switch import Switch, a_few_at_a_time

log = logging.getLogger(__name__)

POLL_SECONDS = 5
# Each try restarts a node's device plugin twice, so the pause doubles with each failure.
FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 30, 3600


class Rollout:
    def __init__(self, cluster: RelayNodes, selector: str, mode: str, clock: Clock) -> None:
        self._cluster, self._selector, self._mode, self._clock = cluster, selector, mode, clock
        self._failed: dict[str, str] = {}  # the last error, by node
        self._pause, self._paused_until = FIRST_PAUSE_SECONDS, 0.0

    def sync(self) -> None:
        daemon_set = self._cluster.daemon_set()
        if daemon_set is None or self._clock.monotonic() < self._paused_until:
            return
        # The UID is new with each install, so the marks of an earlier one do not count.
        mark, selected = daemon_set["metadata"]["uid"], self._cluster.selected(self._selector)
        wanted = {node.key for node in selected}
        with_relay = self._cluster.selected(keys.RELAY_LABEL)
        due = [node.key for node in selected if self._needs_enabling(node, mark)]
        due += [n.key for n in with_relay if _mark_of(n) == mark and n.key not in wanted]

        def switch(each: Switch) -> None:
            if each.name in wanted:
                self._enable(each, mark)
            else:
                each.disable()
                each.edit_node(annotations={keys.RELAY_SELECTED: None})

        # The nodes that have failed come last, so that one broken node holds up no others for good.
        nodes = map(self._cluster.read, sorted(due, key=self._failed.__contains__))
        switches = [Switch(self._cluster, node, RELAY_STEP_SECONDS, log.info) for node in nodes]
        if errors := a_few_at_a_time(switches, switch, RELAYS_AT_ONCE):
            self._failed |= errors
            self._paused_until = self._clock.monotonic() + self._pause
            self._pause = min(2 * self._pause, MAX_PAUSE_SECONDS)
            raise GpupinError("; ".join(errors.values()))
        self._pause = FIRST_PAUSE_SECONDS

    def _needs_enabling(self, node: WireNode, mark: str) -> bool:
        mode = node.labels.get(keys.RELAY_LABEL)
        return _mark_of(node) != mark or mode not in (None, self._mode)

    def _enable(self, switch: Switch, mark: str) -> None:
        if switch.has_no_plugin_yet:
            # On a new node the label is enough: the plugin then starts behind the relay.
            switch.edit_node(labels={keys.RELAY_LABEL: self._mode})
        elif obstacle := switch.why_not_enable():
            log.info("%s", obstacle)
        else:
            switch.enable(self._mode)
            switch.edit_node(annotations={keys.RELAY_SELECTED: mark})


def _mark_of(node: WireNode) -> str | None:
    return node.annotations.get(keys.RELAY_SELECTED)


def start(kube: Kube, selector: str, mode: str) -> Flask:
    repeat(Rollout(RelayNodes(kube, kube.namespace), selector, mode, time).sync, POLL_SECONDS)
    return base_app(__name__, CollectorRegistry(), lambda: None)
