"""Reads from Prometheus which devices are idle or in outside use, and since when."""

import time
from collections.abc import Callable, Mapping

from gpupin.background import paced, repeat
from gpupin.errors import GpupinError
from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.readings import Average
from gpupin.model.reports.view import View
from gpupin.model.state.ledger import Ledger
from gpupin.model.usage.waste import WastedSince, is_idle
from gpupin.settings import IdleSettings
from gpupin.sources.prometheus.dcgm import Dcgm
from gpupin.sources.prometheus.look_back import Earliest, LookBack


class WasteReader:
    def __init__(self, ledger: Ledger, dcgm: Dcgm | None, settings: IdleSettings) -> None:
        self.settings = settings
        self.averages: dict[str, Average] = {}
        self.since = WastedSince()
        self.problem: str | None = None
        self._ledger, self._dcgm = ledger, dcgm

    def follow(self, loading: Callable[[], object], refresh_seconds: float) -> None:
        """Refresh in the background, once the ledger is loaded."""

        def refresh_when_loaded() -> None:
            while loading():
                time.sleep(0.05)
            self.refresh()

        def pause() -> float:
            """A long average moves slowly, and costs Prometheus more than a reading does."""
            usual = max(refresh_seconds, self.settings.idle_seconds / 20)
            return self._dcgm.pause(usual, self.settings.idle_seconds / 5) if self._dcgm else usual

        repeat(refresh_when_loaded, pause)

    def refresh(self) -> None:
        """Only a device that has turned idle or busy since the last time is looked up."""
        if self._dcgm is None:
            return
        try:
            self._read_averages(self._dcgm)
        except GpupinError as error:
            self.averages, self.since = {}, WastedSince()
            self.problem = f"idle jobs are not known: {error}"
            return

        idle, outside = self._wasted_devices()
        since = WastedSince(_only(idle, self.since.idle), _only(outside, self.since.outside_use))
        past, now = LookBack(self._dcgm, self._ledger.settings, self.settings), time.time()
        problem = None
        try:  # what is found before an error stays, so the next refresh goes on from there
            since.idle.update(past.idle_since(_without(idle, since.idle), now))
            since.outside_use.update(past.outside_since(_without(outside, since.outside_use), now))
        except GpupinError as error:
            problem = f"jobs may have been idle for longer than is shown: {error}"
        self.since, self.problem = since, problem

    def view(self, prometheus_problem: str | None = None) -> View:
        return View(
            self._ledger, time.time(), prometheus_problem, self.averages, self.settings, self.since
        )

    def _read_averages(self, dcgm: Dcgm) -> None:
        """In place, or those of a large cluster would be in memory twice."""
        current = []
        for series, average in dcgm.averages(self.settings.idle_seconds):
            self.averages[series] = average
            current.append(series)
        if len(current) != len(self.averages):
            self.averages = {series: self.averages[series] for series in current}

    def _wasted_devices(self) -> tuple[Earliest, Earliest]:
        """Those that are held but idle, and those in outside use."""
        limits = (self.settings.idle_percent, self._ledger.settings.busy_percent)
        idle: dict[Device, float] = {}
        outside: dict[Device, float] = {}
        for name in paced(self._ledger.node_names()):
            state = self._ledger.state(name)
            for each in state.devices.values() if state else ():
                average = self.averages.get(each.device.series)
                if each.in_outside_use:
                    outside[each.device] = 0
                elif average and is_idle(average, *limits) and (holders := each.holders):
                    idle[each.device] = min(pod.bound_at for pod in holders)
        return idle, outside


def _only(devices: Earliest, times: Mapping[str, float]) -> dict[str, float]:
    return {device.series: times[device.series] for device in devices if device.series in times}


def _without(devices: Earliest, times: Mapping[str, float]) -> Earliest:
    return {device: at for device, at in devices.items() if device.series not in times}
